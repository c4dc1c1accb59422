package ssh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/adrg/xdg"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// A HostFinder is a [backend.Connection] whose machines accept SSH at their own address.
type HostFinder interface {
	FindSSHHost(ctx context.Context, login backend.Login) (Host, error)
}

var optionSeparatorPattern = regexp.MustCompile(`^\s*(\w+)[\s=]+`)

// FormatConfig returns a Host block that accepts only the pinned key. The aliases must not contain ssh_config metacharacters.
func (h Host) FormatConfig(aliases ...string) (string, error) {
	if err := h.validate(); err != nil {
		return "", err
	}
	options := slices.Concat(h.Options, []string{"HostName=" + h.Address, noSharedConnection})
	if h.User != "" {
		options = append(options, "User="+h.User)
	}
	lines := []string{"Host " + strings.Join(aliases, " ")}
	for _, option := range append(options, h.listPinningOptions("yes")...) {
		lines = append(lines, optionSeparatorPattern.ReplaceAllString(option, "  $1 "))
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// writeConfig writes the user to a private file, which then includes the files that ssh would have read.
func (h Host) writeConfig() (path string, _ error) {
	systemConfigPath := "/etc/ssh/ssh_config"
	if runtime.GOOS == "windows" {
		systemConfigPath = filepath.Join(os.Getenv("ProgramData"), "ssh", "ssh_config")
	}
	file, err := os.CreateTemp("", "crabbox-ssh-")
	if err != nil {
		return "", err
	}
	// A jump host reads the same file, and must not be sent the user.
	_, err = fmt.Fprintf(file, "Host %s\n  User %s\nHost *\n  Include %s %s\n",
		h.Address, h.User, quotePath(filepath.Join(xdg.Home, ".ssh", "config")), quotePath(systemConfigPath))
	if err = errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

func quotePath(path string) string {
	return `"` + strings.ReplaceAll(filepath.ToSlash(path), `"`, `\"`) + `"`
}
