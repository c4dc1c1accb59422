package agentsandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	// defaultContainerAnnotation names the container that kubectl exec selects by default.
	defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"
	exitNotFound               = 127
)

// Exec implements [backend.Executor]. The API accepts no UID here, so the pod is read immediately before the request.
func (c *connection) Exec(ctx context.Context, login backend.Login, p backend.Process) (int, error) {
	pod, err := c.findRunningPod(ctx, login)
	if err != nil {
		return 0, err
	}
	// client-go would log to standard error, which is reserved for the command's output.
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer cancel()
	streams := remotecommand.StreamOptions{Stdin: p.In, Stdout: p.Out, Stderr: p.Err}
	if p.Terminal != nil {
		restore, err := p.Terminal.MakeRaw()
		if err != nil {
			return 0, err
		}
		defer restore()
		streams.Tty, streams.Stderr, streams.TerminalSizeQueue = true, nil, sizeQueue(p.Terminal.WatchSize(ctx))
	}
	executor, err := c.newExecutor(pod, p.ContainerArgs(), streams.Tty)
	if err != nil {
		return 0, err
	}
	err = executor.StreamWithContext(ctx, streams)
	switch exit, exited := errors.AsType[exec.CodeExitError](err); {
	case err == nil || exited:
		return exit.Code, nil
	case strings.Contains(err.Error(), "executable file not found"): // the runtime's message; there is no status for it
		fmt.Fprintln(p.Err, c.quote(err.Error(), nil))
		return exitNotFound, nil
	}
	return 0, c.classifyStreamError(pod, "exec", err)
}

// classifyStreamError relies on the WebSocket attempt, which runs last and preserves the response's status.
func (c *connection) classifyStreamError(pod *corev1.Pod, subresource string, err error) error {
	failure := fmt.Errorf("pods/%s of the pod %q at %s: %s", subresource, pod.Name, c.host, c.quote(err.Error(), nil))
	upgrade, refused := errors.AsType[*httpstream.UpgradeFailureError](err)
	_, isNetworkError := errors.AsType[*net.OpError](err)
	switch {
	case refused && apierrors.IsForbidden(upgrade.Cause):
		return engine.MarkDenied(fmt.Errorf("%w; the Role in the Agent Sandbox guide has the rule for pods/%s", failure, subresource))
	case isNetworkError, refused && (apierrors.IsInternalError(upgrade.Cause) || apierrors.IsServiceUnavailable(upgrade.Cause)):
		return engine.MarkTransient(failure)
	}
	return failure
}

// selectContainer returns the container that kubectl would select, unless it is waiting to restart.
func selectContainer(pod *corev1.Pod) (string, error) {
	name := cmp.Or(pod.Annotations[defaultContainerAnnotation], pod.Spec.Containers[0].Name)
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == name && status.State.Running == nil {
			return "", engine.NewBusyError("the container %q is not running", name)
		}
	}
	return name, nil
}

// ExecTraits implements [backend.Executor].
func (*connection) ExecTraits() backend.ExecTraits {
	return backend.ExecTraits{DropsOutputAtExit: true}
}

// findRunningPod returns the pod that has the claim's UID and belongs to the claim's sandbox.
func (c *connection) findRunningPod(ctx context.Context, login backend.Login) (*corev1.Pod, error) {
	if login.User != "" || len(login.SSHOptions) > 0 {
		return nil, errors.New("--user and --ssh-option do not apply to Kubernetes, which runs commands as the container's user")
	}
	m := login.Lease.Machine
	if m.Terminal {
		return nil, errors.New(m.NotReadyReason)
	}
	objects, err := c.list(ctx, pods, string(m.Location), claimUIDLabel+"="+m.Identity[claimUID])
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		var pod corev1.Pod
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod) != nil || len(pod.Spec.Containers) == 0 {
			return nil, errBadResponse
		}
		owner := metav1.GetControllerOf(&pod)
		owned := owner != nil && owner.Kind == "Sandbox" && strconv.Quote(owner.Name) == string(m.Outputs["sandbox_name"])
		if owned && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
			return &pod, nil
		}
	}
	return nil, engine.NewBusyError("%s", strings.TrimSuffix("the claim has no running pod: "+m.NotReadyReason, ": "))
}

func (c *connection) buildPodURL(pod *corev1.Pod, subresource string) (*url.URL, error) {
	server, _, err := rest.DefaultServerUrlFor(c.config)
	if err != nil {
		return nil, err
	}
	return server.JoinPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, subresource), nil
}

// newExecutor prefers SPDY, because client-go closes a WebSocket whose input or output stalls for a
// minute. WebSocket is the fallback for an API server or a proxy that refuses SPDY.
func (c *connection) newExecutor(pod *corev1.Pod, args []string, tty bool) (remotecommand.Executor, error) {
	container, err := selectContainer(pod)
	if err != nil {
		return nil, err
	}
	target, urlErr := c.buildPodURL(pod, "exec")
	transport, upgrader, transportErr := spdy.RoundTripperFor(c.config)
	if err := errors.Join(urlErr, transportErr); err != nil {
		return nil, err
	}
	target.RawQuery = url.Values{
		"container": {container}, "command": args, "stdin": {"true"}, "stdout": {"true"}, "stderr": {strconv.FormatBool(!tty)}, "tty": {strconv.FormatBool(tty)},
	}.Encode()
	upgraded := false
	recordUpgrade := backend.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(request)
		upgraded = err == nil && response.StatusCode == http.StatusSwitchingProtocols
		return response, err
	})
	overSPDY, spdyErr := remotecommand.NewSPDYExecutorForTransports(recordUpgrade, upgrader, http.MethodPost, target)
	overWebSocket, webSocketErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, target.String())
	if err := errors.Join(spdyErr, webSocketErr); err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(overSPDY, overWebSocket, func(error) bool { return !upgraded })
}

type sizeQueue <-chan backend.TerminalSize

// Next implements [remotecommand.TerminalSizeQueue].
func (q sizeQueue) Next() *remotecommand.TerminalSize {
	size, open := <-q
	if !open {
		return nil
	}
	return &remotecommand.TerminalSize{Width: size.Width, Height: size.Height}
}
