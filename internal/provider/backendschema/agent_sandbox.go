package backendschema

import (
	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/agentsandbox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

func newAgentSandboxSchema() Backend {
	return Backend{
		Driver:      agentsandbox.Driver,
		Description: "Leases a `SandboxClaim` from a Kubernetes Agent Sandbox warm pool. The controller enforces `ttl`.",
		Spec: map[string]schema.Attribute{
			"namespace": schema.StringAttribute{
				Optional:            true,
				MarkdownDescription: "Namespace of the warm pool and the claim. Defaults to `default`, regardless of the provider's settings and the kubeconfig.",
			},
			"warm_pool": schema.StringAttribute{
				Required:            true,
				MarkdownDescription: "Name of the `SandboxWarmPool` to claim from. It must exist when the lease is created.",
			},
			"env": schema.MapAttribute{
				Optional: true, Sensitive: true, ElementType: types.StringType,
				MarkdownDescription: "Environment variables for the sandbox, passed literally. They force a cold start, require a template whose " +
					"`envVarsInjectionPolicy` allows them, and can be read by any principal that can read Terraform's state, the claim or its pod.",
			},
			"pod_labels": schema.MapAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Up to 256 labels for the pod. Each key requires a domain that the controller allows, by default `sandbox.users.io/`.",
			},
			"pod_annotations": schema.MapAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Up to 256 annotations for the pod. Keys under `kubernetes.io`, `k8s.io` and `agents.x-k8s.io` are refused, " +
					"except `cluster-autoscaler.kubernetes.io/safe-to-evict`.",
			},
		},
		FillPlaceholders: func(spec tfvalue.Object) { spec.FillUnknown("warm_pool", "unknown") },
		Settings:         newAgentSandboxSettings(),
		Outputs: map[string]Output{
			"claim_uid":    {StringOutput, "UID of the `SandboxClaim` (`agent_sandbox` only)."},
			"sandbox_name": {StringOutput, "Name of the claim's `Sandbox` and of its pod, which the controller may replace (`agent_sandbox` only)."},
		},
	}
}

func newAgentSandboxSettings() providerschema.SingleNestedAttribute {
	newString := func(description string) providerschema.StringAttribute {
		return providerschema.StringAttribute{Optional: true, MarkdownDescription: description}
	}
	newSensitiveString := func(description string) providerschema.StringAttribute {
		return providerschema.StringAttribute{Optional: true, Sensitive: true, MarkdownDescription: description}
	}
	return providerschema.SingleNestedAttribute{
		Optional: true,
		MarkdownDescription: "The connection to Kubernetes. With no setting and no variable, the provider uses `~/.kube/config` " +
			"or, if there is none, the service account of the pod that it runs in.",
		Attributes: map[string]providerschema.Attribute{
			"kubeconfig": newString("Path of a kubeconfig, or a list of paths in the form of `KUBECONFIG`. " +
				"Variables: `CRABBOX_AGENT_SANDBOX_KUBECONFIG`, `KUBE_CONFIG_PATH`, `KUBE_CONFIG_PATHS`, `KUBECONFIG`."),
			"context": newString("Context in the kubeconfig. Defaults to the current one. Variables: `CRABBOX_AGENT_SANDBOX_CONTEXT`, `KUBE_CTX`."),
			"namespace": newString("Namespace that import, `reap` and `doctor` search. It never determines where a lease is created. " +
				"Defaults to the context's, then to `default`. Variable: `CRABBOX_AGENT_SANDBOX_NAMESPACE`."),
			"host": newString("URL of the API server. No kubeconfig is read unless one, or a context, is also set. " +
				"Variables: `CRABBOX_AGENT_SANDBOX_HOST`, `KUBE_HOST`."),
			"token": newSensitiveString("Bearer token. Variables: `CRABBOX_AGENT_SANDBOX_TOKEN`, `KUBE_TOKEN`."),
			"ca_certificate": newString("Certificate authority of the API server's certificate, as PEM or its base64. " +
				"Variables: `CRABBOX_AGENT_SANDBOX_CA_CERTIFICATE`, `KUBE_CLUSTER_CA_CERT_DATA`."),
			"client_certificate": newString("Client certificate, as PEM or its base64. " +
				"Variables: `CRABBOX_AGENT_SANDBOX_CLIENT_CERTIFICATE`, `KUBE_CLIENT_CERT_DATA`."),
			"client_key": newSensitiveString("Key of the client certificate, as PEM or its base64. " +
				"Variables: `CRABBOX_AGENT_SANDBOX_CLIENT_KEY`, `KUBE_CLIENT_KEY_DATA`."),
			"insecure": providerschema.BoolAttribute{
				Optional: true,
				MarkdownDescription: "Skip verification of the API server's certificate. Defaults to `false`, or to the kubeconfig's value. " +
					"Variables: `CRABBOX_AGENT_SANDBOX_INSECURE`, `KUBE_INSECURE`.",
			},
			"exec": providerschema.SingleNestedAttribute{
				Optional:            true,
				MarkdownDescription: "A credential plugin, such as `aws eks get-token`. It receives no standard input, so it cannot prompt.",
				Attributes: map[string]providerschema.Attribute{
					"api_version": newString("Version of the `ExecCredential` that the plugin prints. Defaults to `client.authentication.k8s.io/v1beta1`."),
					"command":     providerschema.StringAttribute{Required: true, MarkdownDescription: "Program to run: a path, or a name on `PATH`."},
					"args":        providerschema.ListAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: "Its arguments."},
					"env": providerschema.MapAttribute{
						Optional: true, Sensitive: true, ElementType: types.StringType,
						MarkdownDescription: "Variables to add to its environment.",
					},
				},
			},
		},
	}
}
