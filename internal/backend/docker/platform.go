package docker

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Platform is "linux/ARCHITECTURE" or "linux/ARCHITECTURE/VARIANT", or empty for the engine's native platform.
type Platform string

var platformPattern = regexp.MustCompile(`^(?:linux/)?([a-z0-9_-]{1,32})(?:/(v?[0-9.]{1,8}))?$`)

// architectureAliases are the names that `uname -m` prints.
var architectureAliases = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "i686": "386"}

func (s *Spec) normalizePlatform() error {
	text := strings.TrimRight(strings.ToLower(strings.TrimSpace(string(s.Platform))), "/")
	if text == "" {
		s.Platform = ""
		return nil
	}
	parts := platformPattern.FindStringSubmatch(text)
	if parts == nil || parts[1] == "linux" || parts[1] == "windows" {
		return lease.NewAttributeError("platform", `must be a Linux platform, such as "linux/amd64" or "linux/arm/v7"`)
	}
	architecture, variant := cmp.Or(architectureAliases[parts[1]], parts[1]), parts[2]
	if variant != "" {
		variant = "v" + strings.TrimPrefix(variant, "v")
	}
	if architecture == "arm64" && variant == "v8" || architecture == "amd64" && variant == "v1" {
		variant = "" // the default
	}
	s.Platform = Platform(path.Join("linux", architecture, variant))
	return nil
}

// toOCI returns the platform in the client's OCI format, or nil if it is empty.
func (p Platform) toOCI() *ocispec.Platform {
	parts := platformPattern.FindStringSubmatch(string(p))
	if parts == nil {
		return nil
	}
	return &ocispec.Platform{OS: "linux", Architecture: parts[1], Variant: parts[2]}
}

// accepts reports whether an image is compatible. Many images do not state their variant.
func (p Platform) accepts(architecture, variant string) bool {
	expected := p.toOCI()
	return expected == nil || architecture == expected.Architecture && (expected.Variant == "" || variant == "" || variant == expected.Variant)
}
