package kubeenv

import (
	"io"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/portforward"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// servePortForward forwards one connection to the pod's loopback address.
func (c *Cluster) servePortForward(w http.ResponseWriter, r *http.Request) {
	pod, err := c.Admin.Resource(Pods).Namespace(r.PathValue("namespace")).Get(r.Context(), r.PathValue("pod"), metav1.GetOptions{})
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	serveStreams(w, r, portforward.PortForwardProtocolV1Name, 2, func(streams execStreams) {
		data := streams[corev1.StreamTypeData]
		address := net.JoinHostPort(getField(pod, "status", "podIP"), data.Headers().Get(corev1.PortHeader))
		if server, err := new(net.Dialer).DialContext(r.Context(), "tcp", address); err != nil {
			_, _ = io.WriteString(streams[corev1.StreamTypeError], err.Error())
			go func() { _, _ = io.Copy(io.Discard, data) }()
		} else {
			env.SpliceConnection(data, server)
		}
	})
}
