package app

import (
	"path/filepath"
	"slices"
	"strings"
)

// A ParentCommand describes the CLI command that started the provider, which the plugin protocol does not report.
type ParentCommand struct {
	// IsTerraform is false for OpenTofu, and for a program of any other name.
	IsTerraform bool
	IsTest      bool
	// IsDestroy includes a plan or apply with -destroy.
	IsDestroy bool
}

// ReadParentCommand parses the parent's command line. Its global options, such as -chdir=DIR, are one argument each.
func (b Build) ReadParentCommand() (command ParentCommand) {
	if b.ParentArgs == nil {
		return command
	}
	args := b.ParentArgs()
	if len(args) == 0 {
		return command
	}
	command.IsTerraform = strings.HasPrefix(filepath.Base(args[0]), "terraform")
	command.IsDestroy = slices.Contains(args, "-destroy")
	for _, arg := range args[1:] {
		if !strings.HasPrefix(arg, "-") {
			command.IsTest, command.IsDestroy = arg == "test", command.IsDestroy || arg == "destroy"
			break
		}
	}
	return command
}
