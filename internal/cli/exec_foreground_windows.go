package cli

import "io"

// readInForeground returns input, since Windows has no job control.
func readInForeground(input io.Reader) io.Reader { return input }
