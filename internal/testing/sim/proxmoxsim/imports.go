package proxmoxsim

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// The steps of an upload and a download, before the file exists.
const (
	UploadForked   Step = "upload forked"
	DownloadForked Step = "download forked"
)

// downloadedImageBytes is the virtual size of every downloaded image.
const downloadedImageBytes = 3 << 30

type importTable struct {
	importFiles     map[fileKey]importFile
	importStorages  map[string]bool
	imageChecksums  map[string]string // by URL
	downloadedCount int
}

// A fileKey has no node if the storage is shared.
type fileKey struct{ node, volumeID string }

type importFile struct {
	size int64
	data []byte // nil for a download
}

func newFileKey(node, volumeID string) fileKey {
	if storage, _, _ := strings.Cut(volumeID, ":"); storages[storage] {
		node = ""
	}
	return fileKey{node, volumeID}
}

// AllowImports adds import content to a storage, and grants TokenID access to it.
func (s *Server) AllowImports(storage string) {
	s.withLock(func() { s.importStorages[storage] = true })
	s.GrantPrivileges(TokenID, "/storage/"+storage, "Datastore.Audit", "Datastore.AllocateTemplate", "Datastore.Allocate")
}

// SetImageChecksum sets the SHA-256 of the file at a URL. The simulator fetches nothing, so the file at
// any other URL has the checksum that the request expects.
func (s *Server) SetImageChecksum(url, checksum string) {
	s.withLock(func() { s.imageChecksums[url] = checksum })
}

// DownloadCount returns the number of downloads by all nodes.
func (s *Server) DownloadCount() (count int) {
	s.withLock(func() { count = s.downloadedCount })
	return count
}

// ListUploads returns the volume IDs of the uploaded files that exist on any node.
func (s *Server) ListUploads() (volumeIDs []string) {
	s.withLock(func() {
		for key, file := range s.importFiles {
			if file.data != nil {
				volumeIDs = append(volumeIDs, key.volumeID)
			}
		}
	})
	slices.Sort(volumeIDs)
	return volumeIDs
}

// ListImportedUploads returns the content of each disk that a VM has imported from an upload, including detached disks.
func (s *Server) ListImportedUploads(vmid int) (disks [][]byte) {
	s.withLock(func() { disks = slices.Clone(s.mustFindGuest(vmid).importedUploads) })
	return disks
}

func (s *Server) listImportFiles(node, storage string) (rows []object) {
	for _, key := range slices.SortedFunc(maps.Keys(s.importFiles), func(a, b fileKey) int { return cmp.Compare(a.volumeID, b.volumeID) }) {
		if key == newFileKey(node, key.volumeID) && strings.HasPrefix(key.volumeID, storage+":") {
			format := key.volumeID[strings.LastIndexByte(key.volumeID, '.')+1:]
			rows = append(rows, object{"volid": key.volumeID, "content": "import", "format": format, "size": s.importFiles[key].size})
		}
	}
	return rows
}

// decodeMultipart reads an upload, whose fields Proxmox accepts only in this order.
func (c *call) decodeMultipart(r *http.Request, body []byte) error {
	if len(r.TransferEncoding) > 0 {
		return newNotImplementedError("chunked transfer encoding not supported")
	}
	_, header, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	reader, remaining := multipart.NewReader(bytes.NewReader(body), header["boundary"]), []string{"content", "checksum-algorithm", "checksum", "filename"}
	for {
		part, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return newNotImplementedError("upload failed: %v", err)
		}
		index := slices.Index(remaining, part.FormName())
		value, err := io.ReadAll(part)
		if index < 0 || err != nil {
			return newNotImplementedError("wrong field '%s' for file upload", part.FormName())
		}
		if remaining = remaining[index+1:]; part.FormName() == "filename" {
			c.file, value = value, []byte(part.FileName())
		}
		c.params[part.FormName()] = string(value)
	}
}

func newStorageAuthorizer(privilege string) authorizer {
	return func(s *Server, c *call) error {
		return s.requirePrivilege(c, "/storage/"+c.params["storage"], privilege)
	}
}

func authorizeDownload(s *Server, c *call) error {
	if err := newStorageAuthorizer("Datastore.AllocateTemplate")(s, c); err != nil {
		return err
	}
	if !s.hasPrivilege(c, "/nodes/"+c.node, "Sys.AccessNetwork") && !s.hasPrivilege(c, "/", "Sys.Modify") {
		return newForbiddenError("")
	}
	return nil
}

var importFileName = regexp.MustCompile(`^[\w.+=-]+\.(qcow2|raw|vmdk|ova)$`)

// checkNewFile returns the key of the file that a request would add.
func (s *Server) checkNewFile(c *call) (fileKey, error) {
	storage := c.params["storage"]
	switch err := cmp.Or(checkStorage(storage), s.activateStorage(storage)); {
	case err != nil:
		return fileKey{}, newServerError("%v", err)
	case c.params["content"] != "import":
		return fileKey{}, newParamError("content", "only import content is simulated")
	case !importFileName.MatchString(c.params["filename"]):
		return fileKey{}, newParamError("filename", "invalid filename or wrong extension")
	case !s.importStorages[storage]:
		return fileKey{}, newServerError("storage '%s' does not support 'import' content", storage)
	}
	return newFileKey(c.node, storage+":import/"+c.params["filename"]), nil
}

func (s *Server) uploadFile(c *call) (any, error) {
	key, err := s.checkNewFile(c)
	if err != nil {
		return nil, err
	}
	return s.forkTaskWithID(c, "imgcopy", "", func(w *worker) error {
		if err := w.runStep(UploadForked); err != nil {
			return err
		}
		if actual, expected := fmt.Sprintf("%x", sha256.Sum256(c.file)), c.params["checksum"]; expected != "" && actual != expected {
			return fmt.Errorf("checksum mismatch: got '%s' != expect '%s'", actual, expected)
		}
		s.importFiles[key] = importFile{size: int64(len(c.file)), data: c.file}
		return nil
	})
}

func (s *Server) downloadFile(c *call) (any, error) {
	key, err := s.checkNewFile(c)
	if err != nil {
		return nil, err
	}
	return s.forkTaskWithID(c, "download", c.params["filename"], func(w *worker) error {
		expected := c.params["checksum"]
		if _, exists := s.importFiles[key]; exists {
			if expected == "" {
				return fmt.Errorf("refusing to override existing file '%s'", key.volumeID)
			}
			return nil
		}
		s.downloadedCount++
		if err := cmp.Or(w.simulateWork(s.opts.CloneTime), w.runStep(DownloadForked)); err != nil {
			return err
		}
		if actual := cmp.Or(s.imageChecksums[c.params["url"]], expected); expected != "" && actual != expected {
			return fmt.Errorf("checksum mismatch: got '%s' != expect '%s'", actual, expected)
		}
		s.importFiles[key] = importFile{size: downloadedImageBytes}
		return nil
	})
}

// deleteFile also succeeds if the file does not exist.
func (s *Server) deleteFile(c *call) (any, error) {
	storage := c.params["storage"]
	return s.forkTaskWithID(c, "imgdel", storage, func(*worker) error {
		if err := s.activateStorage(storage); err != nil {
			return err
		}
		delete(s.importFiles, newFileKey(c.node, c.params["volume"]+"/"+c.params["name"]))
		return nil
	})
}

func (s *Server) authorizeImport(c *call, source string) error {
	storage, _, _ := strings.Cut(source, ":")
	if source == "" || s.hasPrivilege(c, "/storage/"+storage, "Datastore.Allocate") {
		return nil
	}
	return s.requirePrivilege(c, "/storage/"+storage, "Datastore.AllocateSpace", "Datastore.Audit")
}

// importDisk returns the size of a disk that is imported from a file.
func (s *Server) importDisk(c *call, g *guest, source string) (int64, error) {
	if err := s.authorizeImport(c, source); err != nil {
		return 0, err
	}
	file, found := s.importFiles[newFileKey(c.node, source)]
	if !found {
		return 0, newServerError("failed to stat '%s'", source)
	}
	if file.data != nil {
		g.importedUploads = append(g.importedUploads, file.data)
	}
	return file.size, nil
}
