//go:build unix

package ledger

import "golang.org/x/sys/unix"

// checkWriteAccess does not open the file: closing a file releases the locks that SQLite holds on it.
func checkWriteAccess(path string) error { return unix.Access(path, unix.W_OK) }
