package unknownkey

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

// maxFileSize is the size of the largest file that is read. The recovery guide states it.
const maxFileSize = 4 << 20

// A section is a part of a configuration file that can be parsed alone.
type section struct {
	fileName, blockType string
	text                []byte
	start               hcl.Pos
	// body is nil until the section is parsed.
	body hcl.Body
}

// resolvePath resolves a name as the CLI does, from the root module.
func (c Config) resolvePath(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.Dir, name)
}

// readFile returns nil for a file that is skipped. Opening a named pipe would block, so it checks the file mode first.
func (c Config) readFile(name string) []byte {
	if info, err := os.Stat(c.resolvePath(name)); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil
	}
	text, err := os.ReadFile(c.resolvePath(name))
	if err != nil {
		return nil
	}
	return bytes.TrimPrefix(text, []byte("\ufeff"))
}

// readSections returns the sections that the CLI loads from a module, in its order: override files are last.
func (c Config) readSections(dir string) []*section {
	entries, _ := os.ReadDir(c.resolvePath(dir)) // a directory that cannot be read is skipped
	present := map[string]bool{}
	for _, entry := range entries {
		present[entry.Name()] = !entry.IsDir()
	}
	var primary, overrides []*section
	for _, entry := range entries {
		native := strings.TrimSuffix(entry.Name(), ".json")
		jsonExt, ext := entry.Name()[len(native):], filepath.Ext(native)
		stem := strings.TrimSuffix(native, ext)
		shadowed := c.OpenTofu && present[stem+".tofu"+jsonExt]
		loaded := ext == ".tf" && !shadowed || ext == ".tofu" && c.OpenTofu
		if !loaded || strings.HasPrefix(native, ".") {
			continue
		}
		name := filepath.Join(dir, entry.Name())
		sections := splitFile(name, c.readFile(name))
		if stem == "override" || strings.HasSuffix(stem, "_override") {
			overrides = append(overrides, sections...)
		} else {
			primary = append(primary, sections...)
		}
	}
	return slices.Concat(primary, overrides)
}

// findTopLevelBlocks returns the top-level blocks of one type. Parsing is most of the cost, so it skips
// the sections that do not contain substring.
func findTopLevelBlocks(sections []*section, substring, blockType string, labels ...string) hcl.Blocks {
	var blocks hcl.Blocks
	for _, s := range sections {
		if s.blockType == blockType && bytes.Contains(s.text, []byte(substring)) {
			blocks = append(blocks, listBlocks(s.parseBody(), blockType, labels...)...)
		}
	}
	return blocks
}

func listBlocks(body hcl.Body, blockType string, labels ...string) hcl.Blocks {
	schema := &hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: blockType, LabelNames: labels}}}
	content, _, _ := body.PartialContent(schema) // the CLI reports malformed blocks
	return content.Blocks
}

// parseBody returns an empty body for a section with a syntax error.
func (s *section) parseBody() hcl.Body {
	if s.body != nil {
		return s.body
	}
	var parsed *hcl.File
	var diags hcl.Diagnostics
	if isJSON(s.fileName) {
		parsed, diags = hcljson.ParseWithStartPos(s.text, s.fileName, s.start)
	} else {
		parsed, diags = hclsyntax.ParseConfig(s.text, s.fileName, s.start)
	}
	s.body = hcl.EmptyBody()
	if !diags.HasErrors() {
		s.body = parsed.Body
	}
	return s.body
}

func isJSON(name string) bool { return strings.HasSuffix(name, ".json") }
