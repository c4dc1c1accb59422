package docker

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// This file parses the attributes for the container's name resolution and shutdown.

const (
	maxExtraHosts = 256
	// hostGateway is the engine's keyword for its host's address.
	hostGateway    = "host-gateway"
	maxStopTimeout = time.Hour
)

var (
	dnsNamePattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]{0,252}$`)
	// signalPattern matches the signals of Linux, regardless of the provider's operating system.
	signalPattern = regexp.MustCompile(`^(ABRT|ALRM|BUS|CHLD|CONT|FPE|HUP|ILL|INT|IO|KILL|PIPE|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|TERM|TRAP|` +
		`TSTP|TTIN|TTOU|URG|USR1|USR2|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)
	signalNumberPattern = regexp.MustCompile(`^([1-9]|[1-5][0-9]|6[0-4])$`)
)

func (s *Spec) normalizeExtraHosts() error {
	if len(s.ExtraHosts) > maxExtraHosts {
		return lease.NewAttributeError("extra_hosts", "has %d entries; the limit is %d", len(s.ExtraHosts), maxExtraHosts)
	}
	hosts := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		name, address := strings.ToLower(strings.TrimSpace(key)), strings.ToLower(strings.TrimSpace(s.ExtraHosts[key]))
		if ip, ok := parseIP(address); ok {
			address = ip.String()
		} else if address != hostGateway {
			return lease.NewAttributeError("extra_hosts", "maps %.80q to %.60q: use an IP address or %q", key, s.ExtraHosts[key], hostGateway)
		}
		if !dnsNamePattern.MatchString(name) {
			return lease.NewAttributeError("extra_hosts", "has the key %.80q, which is not a host name", key)
		}
		if previous, duplicate := hosts[name]; duplicate && previous != address {
			return lease.NewAttributeError("extra_hosts", "maps %.80q to two addresses", name)
		}
		hosts[name] = address
	}
	s.ExtraHosts = hosts
	return nil
}

// parseIP accepts an IPv6 address in brackets, and no zone.
func parseIP(text string) (_ netip.Addr, ok bool) {
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return ip.Unmap(), err == nil && ip.Zone() == ""
}

func (s Spec) buildExtraHosts() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		entries = append(entries, name+":"+s.ExtraHosts[name])
	}
	return entries
}

// normalizeStopTimeout parses a number with no unit as seconds, as `docker run --stop-timeout` does.
func (s *Spec) normalizeStopTimeout() error {
	text := strings.ToLower(strings.TrimSpace(s.StopTimeout))
	if text == "" {
		s.StopTimeout = ""
		return nil
	}
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 || timeout > maxStopTimeout || timeout%time.Second != 0 {
		return lease.NewAttributeError("stop_timeout", `must be a whole number of seconds from "0s" to "1h", such as "30s"`)
	}
	s.StopTimeout = lease.FormatDuration(timeout)
	return nil
}

// getStopTimeoutSeconds returns nil for the engine's default.
func (s Spec) getStopTimeoutSeconds() *int {
	timeout, err := time.ParseDuration(s.StopTimeout)
	if err != nil {
		return nil
	}
	return new(int(timeout.Seconds()))
}

func (s *Spec) normalizeStopSignal() error {
	text := strings.ToUpper(strings.TrimSpace(s.StopSignal))
	switch name := strings.TrimPrefix(text, "SIG"); {
	case text == "", signalNumberPattern.MatchString(text):
		s.StopSignal = text
	case signalPattern.MatchString(name):
		s.StopSignal = "SIG" + name
	default:
		return lease.NewAttributeError("stop_signal", `must be a Linux signal, such as "SIGINT", or its number`)
	}
	return nil
}
