package backendschema

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

func newDockerSchema() Backend {
	return Backend{
		Driver:      docker.Driver,
		Description: "A container on a Docker engine. It is removed with its anonymous volumes.",
		Spec: map[string]schema.Attribute{
			"image": schema.StringAttribute{
				Required: true,
				MarkdownDescription: "Image reference, such as `debian:13`, or an image ID of 12 digits or more. If the engine does not have it, it is pulled with your `docker login` credentials. " +
					"`debian` and `docker.io/library/debian:latest` are the same request.",
			},
			"command": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Command and arguments, instead of the image's. The container is ready only while it runs. Not secret: use `env` for secrets.",
			},
			"entrypoint": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Entrypoint, instead of the image's; `[]` clears it. As with `docker run --entrypoint`, setting it also clears the image's command.",
			},
			"env": schema.MapAttribute{
				Optional: true, Sensitive: true, ElementType: types.StringType,
				MarkdownDescription: "Environment variables: at most 256, and 128 KiB in total. The ledger stores only a digest. " +
					"Any principal that can read Terraform's state or inspect the container can read them.",
			},
			"user": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "`user` or `user:group` to run as, by name or number. Defaults to the image's.",
			},
			"working_dir": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Absolute path at which the command starts. Defaults to the image's.",
			},
			"cpus": schema.Float64Attribute{
				Optional:            true,
				MarkdownDescription: "CPU limit in cores, from 0.01 to the number that the engine has. Defaults to no limit.",
			},
			"memory_mb": schema.Int64Attribute{
				Optional:            true,
				MarkdownDescription: "Memory limit in MiB, at least 6. Defaults to no limit.",
			},
			"network": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Name or ID of an existing network, or `host` or `none`. Defaults to `bridge`.",
			},
			"network_aliases": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Names under which other containers on `network` reach this one, at most 256. The network must be one that you have created.",
			},
			"hostname": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Host name inside the container, up to 64 characters, in lower case. Defaults to a prefix of the container's ID.",
			},
			"labels": schema.MapAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Up to 1,024 container labels, for tools such as Traefik. Any key and value is accepted, except the keys of the ownership marker. " +
					"A change replaces the container.",
			},
			"platform": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Platform of the image, such as `linux/arm64`. The image is pulled if the engine has it only for another. Defaults to the engine's own.",
			},
			"restart": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "When the engine restarts the container: `no` (the default), `always`, `unless-stopped`, `on-failure`, or with a limit, `on-failure:3`.",
			},
			"privileged": schema.BoolAttribute{
				Optional:            true,
				MarkdownDescription: "Whether the container is granted every capability and device, which is equivalent to root on the engine's host. Defaults to `false`.",
			},
			"cap_add": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Linux capabilities to add, such as `NET_ADMIN`, with or without `CAP_`.",
			},
			"cap_drop": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Linux capabilities to drop, or `ALL`. Conflicts with `privileged`.",
			},
			"security_opts": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Options of `docker run --security-opt`, such as `no-new-privileges`. `seccomp=` accepts a profile's JSON, not its path.",
			},
			"read_only": schema.BoolAttribute{
				Optional:            true,
				MarkdownDescription: "Whether the root file system is read-only. Mounts retain their own setting. Defaults to `false`.",
			},
			"runtime": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Container runtime that the engine has, such as `runsc` or `sysbox-runc`. Defaults to the engine's.",
			},
			"devices": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Host devices, at most 128, as `HOST_PATH[:CONTAINER_PATH][:PERMISSIONS]`, such as `/dev/fuse` or `/dev/sda:/dev/xvda:r`.",
			},
			"pids_limit": schema.Int64Attribute{
				Optional:            true,
				MarkdownDescription: "Maximum number of processes and threads. Defaults to no limit.",
			},
			"shm_size_mb": schema.Int64Attribute{
				Optional:            true,
				MarkdownDescription: "Size of `/dev/shm` in MiB. Docker's default is 64.",
			},
			"init": schema.BoolAttribute{
				Optional:            true,
				MarkdownDescription: "Whether to run the command under an init process, which reaps zombie processes and forwards signals. Defaults to `false`.",
			},
			"extra_hosts": schema.MapAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Entries for `/etc/hosts`, at most 256: host name to IP address, or to `host-gateway` for the engine's host.",
			},
			"stop_signal": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Signal for a graceful stop, such as `SIGINT`. Defaults to the image's, or `SIGTERM`.",
			},
			"stop_timeout": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Time from the stop signal to `SIGKILL`, in whole seconds from `0s` to `1h`. Defaults to `10s`. If it is set, every destroy performs a graceful stop.",
			},
			"healthcheck": newDockerHealthcheck(),
			"ports":       newDockerPorts(),
			"mounts":      newDockerMounts(),
		},
		FillPlaceholders: fillDockerPlaceholders,
		LiveOutputs:      []string{"ports", "exit_code"},
		Settings:         newDockerSettings(),
		Outputs: map[string]Output{
			"ports": {
				Kind:        NumberMapOutput,
				Description: "Docker: the host port of each published port, under keys such as `80/tcp`. A stopped container retains its last values.",
			},
			"exit_code": {
				Kind:        NumberOutput,
				Description: "Docker: the exit code of the container's command, if it had exited when last read. Otherwise null.",
			},
		},
	}
}

func fillDockerPlaceholders(spec tfvalue.Object) {
	spec.FillUnknown("image", "unknown")
	spec.FillUnknown("network", "unknown")
	spec.EditNestedObject("extra_hosts", func(hosts tfvalue.Object) {
		for name := range hosts.Attributes {
			hosts.FillUnknown(name, "host-gateway")
		}
	})
	spec.EditNestedObject("healthcheck", func(healthcheck tfvalue.Object) {
		if !healthcheck.IsKnown("test") { // its form depends on the index of each element
			healthcheck.Attributes["test"] = tftypes.NewValue(healthcheck.Attributes["test"].Type(), nil)
		}
	})
	spec.EditSetElements("ports", func(port tfvalue.Object, _ int) {
		port.FillUnknown("container", 1)
		// A host port may be used twice with another protocol or address, so only its range is checked.
		host, err := strconv.Atoi(string(port.JSON("host")))
		if err == nil && host > 0 && host <= math.MaxUint16 && !port.IsKnown("protocol", "host_ip") {
			port.Attributes["host"] = tftypes.NewValue(tftypes.Number, nil)
		}
	})
	spec.EditSetElements("mounts", func(mount tfvalue.Object, index int) {
		mount.FillUnknown("target", fmt.Sprintf("/(known after apply %d)", index))
		if tfvalue.As[bool](mount.Attributes["exec"]) {
			mount.FillUnknown("type", "tmpfs")
		}
		if strings.ContainsAny(mount.Text("source"), `/\`) {
			mount.FillUnknown("type", "bind")
		}
		if strings.EqualFold(strings.TrimSpace(mount.Text("type")), "bind") {
			mount.FillUnknown("source", "/(known after apply)")
		}
	})
}

func newDockerHealthcheck() schema.SingleNestedAttribute {
	newDuration := func(description string) schema.StringAttribute {
		return schema.StringAttribute{Optional: true, MarkdownDescription: description}
	}
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "Health check that must pass before the container is ready. Omitted attributes default to the image's values, or else Docker's.",
		Attributes: map[string]schema.Attribute{
			"test": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "`[\"CMD\", \"program\", \"argument\"]`, `[\"CMD-SHELL\", \"script\"]`, or `[\"NONE\"]` to disable the image's check. Not secret.",
			},
			"interval":     newDuration("Time before the first check and between checks, such as `2s`. Docker's default is `30s`."),
			"timeout":      newDuration("Time after which a check fails. Docker's default is `30s`."),
			"start_period": newDuration("Time after the start in which failures do not count."),
			"retries": schema.Int64Attribute{
				Optional: true, MarkdownDescription: "Consecutive failures after which the container is unhealthy. Docker's default is 3.",
			},
		},
	}
}

func newDockerPorts() schema.SetNestedAttribute {
	return schema.SetNestedAttribute{
		Optional:            true,
		MarkdownDescription: "Ports to publish on the engine's host, at most 256. The resource's `ports` attribute has the numbers assigned.",
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"container": schema.Int64Attribute{Required: true, MarkdownDescription: "Port in the container."},
			"host":      schema.Int64Attribute{Optional: true, MarkdownDescription: "Port on the host. Defaults to an unused port."},
			"host_ip": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Host address to listen on. Defaults to `127.0.0.1`. `0.0.0.0` is every IPv4 address, and bypasses the host's firewall; `::` is every IPv6 address.",
			},
			"protocol": schema.StringAttribute{Optional: true, MarkdownDescription: "`tcp` (the default), `udp` or `sctp`."},
		}},
	}
}

func newDockerMounts() schema.SetNestedAttribute {
	return schema.SetNestedAttribute{
		Optional:            true,
		MarkdownDescription: "File systems to mount, at most 128. Named volumes and bound paths persist after the lease ends.",
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"type": schema.StringAttribute{Optional: true, MarkdownDescription: "`volume` (the default), `bind` or `tmpfs`."},
			"source": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "A volume's name, or for `bind` an absolute path that exists on the engine's host. Omit it for `tmpfs` and for an anonymous volume.",
			},
			"target":    schema.StringAttribute{Required: true, MarkdownDescription: "Absolute path in the container."},
			"read_only": schema.BoolAttribute{Optional: true, MarkdownDescription: "Whether to mount it read-only. Defaults to `false`."},
			"exec":      schema.BoolAttribute{Optional: true, MarkdownDescription: "For `tmpfs`: whether programs on it can run. Defaults to `false`."},
		}},
	}
}

func newDockerSettings() providerschema.SingleNestedAttribute {
	return providerschema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "The connection to Docker. If no attribute is set, the provider uses the engine that the Docker CLI would.",
		Attributes: map[string]providerschema.Attribute{
			"host": providerschema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Engine address: `unix:///path`, `tcp://host:port` or `ssh://user@host`. Conflicts with `context`. Defaults to `DOCKER_HOST`.",
			},
			"context": providerschema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Docker context to use. If `host` is not set, defaults to `DOCKER_CONTEXT`, then to the Docker CLI's current context.",
			},
			"cert_path": providerschema.StringAttribute{
				Optional: true,
				MarkdownDescription: "Directory that contains `ca.pem` and, for a client certificate, `cert.pem` and `key.pem`. Setting it enables TLS for a `tcp://` host. " +
					"Defaults to `DOCKER_CERT_PATH`, then to the Docker CLI's directory.",
			},
			"tls_verify": providerschema.BoolAttribute{
				Optional:            true,
				MarkdownDescription: "Whether to verify the engine's certificate; `true` also enables TLS. Defaults to `true` if `cert_path` or `DOCKER_TLS_VERIFY` is set.",
			},
		},
	}
}
