package daytonasim

// checkQuota returns the error response, if any, for running sandbox with its organization's
// other sandboxes.
func (s *Sim) checkQuota(sandbox *Sandbox) *Response {
	if s.opts.NewAccount && sandbox.Resources.GPU == 0 {
		return newBadRequest("Total CPU limit exceeded. Maximum allowed: 0.\nAsk for higher limits.")
	}
	total := sandbox.Resources
	for _, r := range s.rows {
		if r.Organization == sandbox.Organization && r.ID != sandbox.ID {
			used := r.getUsage()
			total = Resources{total.CPU + used.CPU, total.Memory + used.Memory, total.Disk + used.Disk, total.GPU + used.GPU}
		}
	}
	type limit struct {
		name, unit         string
		requested, maximum int
	}
	sandboxLimit, quota := s.opts.SandboxLimit, s.opts.Quota
	for _, l := range []limit{
		{"CPU", "", sandbox.Resources.CPU, sandboxLimit.CPU}, {"Memory", "GB", sandbox.Resources.Memory, sandboxLimit.Memory},
		{"Disk", "GB", sandbox.Resources.Disk, sandboxLimit.Disk}, {"GPU", "", sandbox.Resources.GPU, sandboxLimit.GPU},
	} {
		if l.maximum > 0 && l.requested > l.maximum {
			return newBadRequest("%s request %d%s exceeds maximum allowed per sandbox (%d%s).\nAsk for higher limits.",
				l.name, l.requested, l.unit, l.maximum, l.unit)
		}
	}
	for _, l := range []limit{
		{"CPU", "", total.CPU, quota.CPU}, {"memory", "GiB", total.Memory, quota.Memory},
		{"disk", "GiB", total.Disk, quota.Disk}, {"GPU", "", total.GPU, quota.GPU},
	} {
		if l.maximum > 0 && l.requested > l.maximum {
			return newBadRequest("Total %s limit exceeded. Maximum allowed: %d%s.\nAsk for higher limits.", l.name, l.maximum, l.unit)
		}
	}
	return nil
}

func (sandbox *Sandbox) getUsage() Resources {
	switch {
	case sandbox.hasFailed() || sandbox.State == Destroyed || sandbox.indexState() == Archived:
		return Resources{}
	case sandbox.State == Started || sandbox.Desired == Started:
		return sandbox.Resources
	}
	return Resources{Disk: sandbox.Resources.Disk}
}
