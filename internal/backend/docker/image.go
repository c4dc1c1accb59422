package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// shortImageIDPattern matches a short ID after normalization, which parses as a name on Docker Hub.
var shortImageIDPattern = regexp.MustCompile(`^docker\.io/library/(?:([0-9a-f]{12,63}):latest|(sha256:[0-9a-f]{12,63}))$`)

// imageRef returns the image reference that requests use. The engine treats a short ID as a name if it
// has such an image, and otherwise as an ID prefix.
func (s Spec) imageRef() string { return shortImageIDPattern.ReplaceAllString(s.Image, "$1$2") }

// ensureImage pulls the image, once in a run, unless the engine has it for the platform.
func (c *connection) ensureImage(ctx context.Context, s Spec) error {
	return c.checks.Do(ctx, fmt.Sprintf("image %s %s", s.Image, s.Platform), func() error {
		missing, err := c.findMissingImage(ctx, s)
		if missing == nil {
			return err
		}
		return c.pullImage(ctx, missing, s.Platform)
	})
}

// checkImage verifies, with no pull, that the engine or the registry has the image for the platform.
func (c *connection) checkImage(ctx context.Context, s Spec) error {
	return c.checks.Do(ctx, fmt.Sprintf("manifest %s %s", s.Image, s.Platform), func() error {
		missing, err := c.findMissingImage(ctx, s)
		if missing == nil {
			return err
		}
		return c.checkManifest(ctx, missing, s.Platform)
	})
}

// findMissingImage returns the reference to pull, or nil if the engine has the image for the platform.
func (c *connection) findMissingImage(ctx context.Context, s Spec) (reference.Named, error) {
	image := s.imageRef()
	var inspected client.ImageInspectResult
	err := c.call(ctx, request{operation: "inspecting image " + image}, func(ctx context.Context) (err error) {
		// The containerd image store has several platforms for one tag, and defaults to the host's.
		var options []client.ImageInspectOption
		if s.Platform != "" && versions.GreaterThanOrEqualTo(c.api.ClientVersion(), "1.49") {
			options = append(options, client.ImageInspectWithPlatform(s.Platform.toOCI()))
		}
		inspected, err = c.api.ImageInspect(ctx, image, options...)
		return err
	})
	if status, _ := getEngineError(err); err == nil && !s.Platform.accepts(inspected.Architecture, inspected.Variant) {
		err = fmt.Errorf("the image %s is for %.40q, not for the platform %s", image, inspected.Architecture+inspected.Variant, s.Platform)
	} else if status != http.StatusNotFound {
		return nil, err
	}
	ref, _ := reference.ParseAnyReference(image)
	named, ok := ref.(reference.Named)
	if !ok || image != s.Image {
		return nil, fmt.Errorf("%w; an image ID cannot be pulled", err)
	}
	return named, nil
}

func (c *connection) checkManifest(ctx context.Context, image reference.Named, platform Platform) error {
	auth, secrets, err := c.home.readCredentials(reference.Domain(image))
	if err != nil {
		return err
	}
	var manifest client.DistributionInspectResult
	err = c.call(ctx, request{operation: "resolving " + image.String(), secrets: secrets}, func(ctx context.Context) (err error) {
		manifest, err = c.api.DistributionInspect(ctx, image.String(), client.DistributionInspectOptions{EncodedRegistryAuth: auth})
		return err
	})
	// Some engines report no platform for a manifest that is not an index.
	platforms := slices.DeleteFunc(manifest.Platforms, func(p ocispec.Platform) bool { return p.Architecture == "" })
	switch response, responded := errors.AsType[*responseError](err); {
	case responded && response.fromEngine: // the engine relays a registry's permanent errors as 500, too
		return withLoginHint(fmt.Errorf("resolving %s: %w", image, response), image)
	case responded: // a socket proxy may deny this request; the pull still checks the image before the replaced container is deleted
		return nil
	case len(platforms) > 0 && !slices.ContainsFunc(platforms, func(p ocispec.Platform) bool { return platform.accepts(p.Architecture, p.Variant) }):
		return fmt.Errorf("the registry has no variant of %s for platform %s", image, platform)
	}
	return err
}

func withLoginHint(err error, image reference.Named) error {
	return fmt.Errorf("%w; check the name, and `docker login %s` if the image is private", err, reference.Domain(image))
}

func (c *connection) pullImage(ctx context.Context, image reference.Named, platform Platform) error {
	auth, secrets, err := c.home.readCredentials(reference.Domain(image))
	if err != nil {
		return err
	}
	r := request{operation: "pulling " + image.String(), secrets: secrets, noTimeout: true}
	options := client.ImagePullOptions{RegistryAuth: auth}
	if platform != "" {
		options.Platforms = append(options.Platforms, *platform.toOCI())
	}
	var failure error
	err = c.call(ctx, r, func(ctx context.Context) error {
		progress, err := c.api.ImagePull(backend.WithStreamLimit(ctx), image.String(), options)
		if err != nil {
			return err
		}
		// A pull that fails mid-stream has already returned status 200.
		for message, err := range progress.JSONMessages(ctx) {
			if err != nil {
				return err
			}
			if message.Error != nil {
				failure = fmt.Errorf("%s: engine error: %s", r.operation, r.quoteRedacted(message.Error.Message))
			}
		}
		return nil
	})
	if status, _ := getEngineError(err); status != 0 {
		return withLoginHint(err, image)
	}
	return cmp.Or(failure, err)
}

// readCredentials returns a registry's credentials from `docker login` or a credential helper, in the engine's
// encoding, and their secret values.
func (h configHome) readCredentials(domain string) (encoded string, secrets lease.Secrets, err error) {
	config, err := h.loadConfig()
	if err != nil {
		return "", nil, err
	}
	login, err := config.GetAuthConfig(domain)
	if err != nil {
		return "", nil, fmt.Errorf("reading the credentials for %s: %s", domain, backend.Quote(err.Error()))
	}
	encoded, err = authconfig.Encode(registry.AuthConfig{
		Username: login.Username, Password: login.Password, ServerAddress: login.ServerAddress,
		IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	})
	return encoded, lease.Secrets{
		"header": encoded, "password": login.Password, "identity": login.IdentityToken, "token": login.RegistryToken,
		"basic": base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password)),
	}, err
}
