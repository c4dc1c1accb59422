//go:build !unix

package ledger

import (
	"io/fs"
	"os"
)

// checkWriteAccess checks the read-only attribute of a file. On a directory it has no effect.
func checkWriteAccess(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() && info.Mode()&0o200 == 0 {
		return fs.ErrPermission
	}
	return err
}
