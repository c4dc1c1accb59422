package proxmoxsim

import (
	"cmp"
	"strings"
)

// planResize returns the disk as it is after the request.
func (s *Server) planResize(c *call, g *guest) (disk, error) {
	key := c.params["disk"]
	d := parseDisk(key, g.Config[key])
	if err := cmp.Or(g.checkDigest(c.params["digest"]), g.checkLockUnlessSkipped(c)); err != nil {
		return d, err
	}
	if d.volume == "" || !diskKey.MatchString(key) {
		return d, newServerError("disk '%s' does not exist", key)
	}
	if d.options["media"] == "cdrom" {
		return d, newServerError("you can't resize a cdrom")
	}
	text, relative := strings.CutPrefix(c.params["size"], "+")
	size, ok := parseSize(text)
	if !ok {
		return d, newParamError("size", "value does not match the regex pattern")
	}
	currentSize, _ := parseSize(d.options["size"])
	if relative {
		size += currentSize
	}
	switch {
	case size < currentSize:
		return d, newServerError("%s", g.Kind.selectValue("shrinking disks is not supported", "unable to shrink disk size"))
	case size == currentSize && g.Kind == LXC:
		return d, newServerError("disk is already at specified size")
	}
	d.options["size"] = formatSize(size)
	return d, s.requirePrivilege(c, "/storage/"+d.storage, "Datastore.AllocateSpace")
}

// resizeVM defers every check to the task.
func (s *Server) resizeVM(c *call) (any, error) {
	if err := checkSkipLock(c); err != nil {
		return nil, err
	}
	return s.forkResizeTask(c)
}

func (s *Server) resizeCT(c *call) (any, error) {
	g, err := s.findGuestForWrite(c)
	if err != nil {
		return nil, err
	}
	if _, err := s.planResize(c, g); err != nil {
		return nil, err
	}
	return s.forkResizeTask(c)
}

func (s *Server) forkResizeTask(c *call) (any, error) {
	return s.forkEditTask(c, "resize", ResizeForked, func(_ *worker, g *guest) error {
		d, err := s.planResize(c, g)
		if err == nil {
			g.setOption(d.key, d.String())
		}
		return err
	})
}
