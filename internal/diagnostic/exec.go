package diagnostic

// The codes of the commands that connect to a machine.
const (
	// CodeExecFailed: exec could not reach the machine, or lost the command's exit code.
	CodeExecFailed Code = "exec_failed"
	// CodeCopyFailed: cp failed, and may have copied some of the files.
	CodeCopyFailed Code = "copy_failed"
	// CodeConnectFailed: port-forward or ssh-config could not reach the port, or listen on the local one.
	CodeConnectFailed Code = "connect_failed"
)
