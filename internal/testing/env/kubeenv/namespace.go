package kubeenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// The names of the objects in every namespace. The template allows claims to set environment variables.
const (
	WarmPool = "pool"
	Template = "template"
	Role     = "crabbox"
)

var (
	userCount atomic.Int32
	// exampleNamespacePattern matches the namespace in the example Role, but not its API groups.
	exampleNamespacePattern = regexp.MustCompile(`(?m)\bagents(\]?)$`)
)

// A Namespace has a warm pool, and a user who has only the Role in examples/agent-sandbox.
type Namespace struct {
	Name string
	// Server, CAPEM and Token connect as that user.
	Server, CAPEM, Token string
	// Kubeconfig is the path of a file with the same values, in a context named "test".
	Kubeconfig string

	cluster  *Cluster
	user     int32
	replicas int
}

// NewNamespace is CreateNamespace for a test.
func (c *Cluster) NewNamespace(tb testing.TB, replicas int) *Namespace {
	tb.Helper()
	n, err := c.CreateNamespace(replicas)
	env.Check(tb, err)
	return n
}

// CreateNamespace creates a namespace that exists until the cluster stops, and waits until its pool
// has replicas sandboxes ready. If replicas is 0, every claim is a cold start.
func (c *Cluster) CreateNamespace(replicas int) (*Namespace, error) {
	return c.createUserNamespace(userCount.Add(1), replicas)
}

// CopyNamespace creates a namespace with the name, user and token of one in another cluster.
func (c *Cluster) CopyNamespace(original *Namespace) (*Namespace, error) {
	return c.createUserNamespace(original.user, original.replicas)
}

func (c *Cluster) createUserNamespace(user int32, replicas int) (*Namespace, error) {
	if user >= maxUsers {
		return nil, fmt.Errorf("one process can create fewer than %d namespaces", maxUsers)
	}
	name := fmt.Sprint("agents-", user)
	n := &Namespace{
		Name: name, Server: c.Server, CAPEM: c.CAPEM, Token: formatUserToken(user), Kubeconfig: filepath.Join(c.dir, name+".kubeconfig"),
		cluster: c, user: user, replicas: replicas,
	}
	if err := errors.Join(c.writeKubeconfig(n.Kubeconfig, n.Token, name), n.create()); err != nil {
		return nil, err
	}
	return n, nil
}

// Admin returns the administrator's client for a resource in this namespace.
func (n *Namespace) Admin(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return n.cluster.Admin.Resource(resource).Namespace(n.Name)
}

// Recreate deletes the namespace with its objects and creates it again, with the same name and
// user but another UID. It requires a Complete cluster, and undoes BlockPodStarts and BlockPodDeletions.
func (n *Namespace) Recreate() error {
	if err := n.updatePodPolicy(func(p *podPolicy) { *p = podPolicy{} }); err != nil {
		return err
	}
	namespaces := n.cluster.Admin.Resource(Namespaces)
	if err := namespaces.Delete(context.Background(), n.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := env.WaitUntil(newAbsenceCheck(namespaces, n.Name)); err != nil {
		return err
	}
	return n.create()
}

func (n *Namespace) create() error {
	role, err := os.ReadFile(filepath.Join(env.Root(), "examples", "agent-sandbox", "role.yaml"))
	if err != nil {
		return err
	}
	err = errors.Join(
		createObject(n.cluster.Admin.Resource(Namespaces), fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, n.Name)),
		createObject(n.Admin(Roles), exampleNamespacePattern.ReplaceAllString(string(role), n.Name+"${1}")),
		createObject(n.Admin(RoleBindings), fmt.Sprintf(`{apiVersion: %s, kind: RoleBinding, metadata: {name: %s},
  roleRef: {kind: Role, name: %[2]s}, subjects: [{kind: User, name: %s}]}`, rbac, Role, formatUserName(n.user))))
	if err == nil && n.cluster.mode != NoCRDs {
		err = errors.Join(
			createObject(n.Admin(Templates), fmt.Sprintf(`{apiVersion: %s, kind: SandboxTemplate, metadata: {name: %s},
  spec: {envVarsInjectionPolicy: Allowed, podTemplate: {spec: %s}}}`, extensions, Template, n.cluster.formatPodSpec())),
			createObject(n.Admin(WarmPools), fmt.Sprintf(`{apiVersion: %s, kind: SandboxWarmPool, metadata: {name: %s},
  spec: {replicas: %d, sandboxTemplateRef: {name: %s}}}`, extensions, WarmPool, n.replicas, Template)))
	}
	if err != nil {
		return err
	}
	user, err := dynamic.NewForConfig(n.cluster.newRESTConfig(n.Token))
	if err != nil {
		return err
	}
	return env.WaitUntil(func(ctx context.Context) error {
		// A binding takes effect shortly after it is stored.
		if _, err := user.Resource(Namespaces).Get(ctx, n.Name, metav1.GetOptions{}); err != nil || n.cluster.mode == NoControllers || n.cluster.mode == NoCRDs {
			return err
		}
		return n.checkPoolReady(ctx)
	})
}

// formatPodSpec sets nodeName to the real node, since no scheduler runs.
func (c *Cluster) formatPodSpec() string {
	if c.mode != RealKubelet {
		return `{containers: [{name: main, image: none}]}`
	}
	return fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 1, containers: [{name: main, image: %q, imagePullPolicy: Never}]}`,
		realNodeName, realImage)
}

func (n *Namespace) checkPoolReady(ctx context.Context) error {
	pool, err := n.Admin(WarmPools).Get(ctx, WarmPool, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if readyCount, _, _ := unstructured.NestedInt64(pool.Object, "status", "readyReplicas"); readyCount != int64(n.replicas) {
		return fmt.Errorf("the pool has %d of %d sandboxes ready", readyCount, n.replicas)
	}
	return nil
}
