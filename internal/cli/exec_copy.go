package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/filecopy"
)

const progressInterval = 200 * time.Millisecond

var copyCommand = command{
	name: "cp", operand: "SOURCE DESTINATION",
	summary: "Copy a file or a directory to or from a lease's machine",
	description: `One of SOURCE and DESTINATION is REF:PATH, and the other is a local path. The rules are those of
docker cp: the source is copied into a destination that is a directory, and otherwise is copied to that path.
A source that ends in /. denotes the directory's contents. Modes, times and symlinks are preserved.` + referenceHelp,
	timeout: defaultConnectTimeout,
	setup:   setupCopy,
}

func setupCopy(cmd *cobra.Command) runFunc {
	login := addLoginFlags(cmd)
	followLink := cmd.Flags().BoolP("follow-link", "L", false, "if SOURCE is a symlink, copy its target")
	cmd.Args, cmd.ValidArgsFunction = cobra.ArbitraryArgs, nil
	return func(ctx context.Context, s *session) error {
		if len(s.args) != 2 {
			return usagef("cp requires a source and a destination, as in: cp ./src REF:/work")
		}
		source, destination := parseCopyOperand(s.args[0]), parseCopyOperand(s.args[1])
		switch {
		case source.isRemote == destination.isRemote:
			return usagef("exactly one of the source and the destination must be REF:PATH; start a local path that has a colon with ./")
		case source.path == "" || destination.path == "" || source.path == "-" || destination.path == "-":
			return usagef("the local path is empty or -; to stream an archive, use: exec REF tar")
		}
		transfer := &filecopy.Copy{Source: source.path, Destination: destination.path, FollowLink: *followLink, OnSkip: func(name string) {
			writeLine(s.progress, "Skipped %.200q, which is a device, socket or named pipe.", name)
		}}
		run, remoteOperand := transfer.Upload, destination
		if source.isRemote {
			run, remoteOperand = transfer.Download, source
		}
		return s.useTarget(ctx, remoteOperand.reference, *login, func(t *target) error {
			defer s.startProgressOutput(ctx, transfer)()
			_, err := retryConnect(ctx, t, func(m machine, timeout time.Duration) (none struct{}, _ error) {
				files, err := m.openFileSystem(ctx, remoteOperand.path, timeout)
				if err != nil {
					return none, err
				}
				return none, run(ctx, files)
			})
			return t.addErrorCode(ctx, diagnostic.CodeCopyFailed, err)
		})
	}
}

type copyOperand struct {
	isRemote        bool
	reference, path string
}

// parseCopyOperand treats an absolute path, or one that starts with a dot, as local even if it has a colon.
func parseCopyOperand(text string) copyOperand {
	reference, path, found := strings.Cut(text, ":")
	if !found || filepath.IsAbs(text) || filepath.VolumeName(text) != "" || strings.HasPrefix(text, ".") {
		return copyOperand{path: text}
	}
	return copyOperand{isRemote: true, reference: reference, path: cmp.Or(path, ".")}
}

func (m machine) openFileSystem(ctx context.Context, path string, timeout time.Duration) (backend.FileSystem, error) {
	if opener, ok := m.connection.(backend.FileSystemOpener); ok {
		if files, usable, err := opener.OpenFileSystem(ctx, m.Login, path); usable || err != nil {
			return files, err
		}
	}
	return remote.FileSystem{Machine: m.Machine, ConnectTimeout: timeout}, nil
}

// startProgressOutput updates one line of standard error, if that is a terminal, until stop is called.
func (s *session) startProgressOutput(ctx context.Context, transfer *filecopy.Copy) (stop func()) {
	if file, ok := s.Err.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	printProgress := func(terminator string) {
		fmt.Fprintf(s.progress, "\x1b[KCopied: %s, files: %d%s", units.HumanSize(float64(transfer.ByteCount.Load())), transfer.FileCount.Load(), terminator)
	}
	ctx, cancel := context.WithCancel(ctx)
	var printer sync.WaitGroup
	printer.Go(func() {
		for (engine.SystemClock{}).Sleep(ctx, progressInterval) == nil {
			printProgress("\r")
		}
	})
	return func() {
		cancel()
		printer.Wait()
		printProgress("\n")
	}
}
