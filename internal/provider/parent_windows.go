package provider

import "os"

// watchParent returns a function that blocks until the process that started this one has exited.
// On Windows the parent's ID never changes, but any process can be waited for.
func watchParent() (wait func()) {
	parent, err := os.FindProcess(os.Getppid())
	return func() {
		if err == nil {
			_, err = parent.Wait()
		}
		if err != nil {
			select {} // continue serving if the parent cannot be watched
		}
	}
}
