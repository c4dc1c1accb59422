package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func formatNodePath(node, suffix string) string { return "/nodes/" + url.PathEscape(node) + suffix }

// Scope is the fingerprint of the cluster's root CA, which any of its nodes returns.
func (c *cluster) Scope(ctx context.Context, location lease.Location) (lease.Installation, error) {
	preferredNode := string(location)
	if lastNode := c.scopeNode.Load(); lastNode != nil {
		preferredNode = *lastNode
	}
	var lastErr error
	if preferredNode != "" {
		scope, err := c.readRootCA(ctx, preferredNode)
		if !isNodeOrGuestError(err) {
			return lease.Installation{Scope: scope}, err
		}
		lastErr = err
	}
	nodes, err := c.listNodes(ctx)
	if err != nil {
		return lease.Installation{}, err
	}
	for _, n := range nodes {
		if n.isOffline() || n.Name == preferredNode {
			continue
		}
		scope, err := c.readRootCA(ctx, n.Name)
		if !isNodeOrGuestError(err) {
			return lease.Installation{Scope: scope}, err
		}
		lastErr = err
	}
	return lease.Installation{}, cmp.Or(lastErr, errors.New("no node of the cluster is online"))
}

var fingerprintText = regexp.MustCompile(`^([[:xdigit:]]{2}:){31}[[:xdigit:]]{2}$`)

func (c *cluster) readRootCA(ctx context.Context, node string) (lease.Scope, error) {
	certificates, err := getJSON[[]struct {
		Filename    string `json:"filename"`
		Fingerprint string `json:"fingerprint"`
	}](ctx, c.api, "reading the certificates of "+node, formatNodePath(node, "/certificates/info"))
	if err != nil {
		return "", err
	}
	for _, certificate := range certificates {
		if certificate.Filename == "pve-root-ca.pem" && fingerprintText.MatchString(certificate.Fingerprint) {
			c.scopeNode.Store(&node)
			return lease.Scope("proxmox:" + strings.ToUpper(certificate.Fingerprint)), nil
		}
	}
	return "", fmt.Errorf("%s does not return pve-root-ca.pem, which identifies the cluster", node)
}

type nodeRow struct {
	Name   string `json:"node"`
	Status string `json:"status"`
	// CPUCount and the two sizes, which are in bytes, are zero without Sys.Audit on the node.
	CPUCount  number  `json:"maxcpu"`
	Memory    float64 `json:"mem"`
	MaxMemory float64 `json:"maxmem"`
}

const statusOffline = "offline"

func (n nodeRow) isOffline() bool { return n.Status == statusOffline }

func (c *cluster) listNodes(ctx context.Context) ([]nodeRow, error) {
	return getJSON[[]nodeRow](ctx, c.api, "listing the nodes", "/nodes")
}

// listCachedNodes caches the node list, so that the preflight checks share one response.
func (c *cluster) listCachedNodes(ctx context.Context) ([]nodeRow, error) {
	return c.nodes.Get(ctx, struct{}{}, cache.Cached, func() ([]nodeRow, error) { return c.listNodes(ctx) })
}

// A membership lists the cluster's nodes, and whether each is online.
type membership map[string]bool

// checkQuorum fails unless the entry node's view of the cluster is current. /cluster/status is
// unreliable: after corosync has stopped, it continues to report quorum from a cache.
func (c *cluster) checkQuorum(ctx context.Context) error {
	const operation = "checking the cluster's quorum"
	rows, err := getJSON[[]struct {
		Type    string          `json:"type"`
		Quorate json.RawMessage `json:"quorate"`
	}](ctx, c.api, operation, "/cluster/ha/status/current")
	if err != nil {
		return err
	}
	for _, row := range rows {
		if row.Type != "quorum" {
			continue
		}
		// The schema declares a boolean, and Proxmox sends a number, unquoted or quoted.
		if quorate, _ := strconv.ParseBool(strings.Trim(string(row.Quorate), `"`)); !quorate {
			return engine.MarkTransient(errors.New("the node behind the endpoint has no quorum, so its responses may be stale"))
		}
		return nil
	}
	return newBadResponseError(operation)
}

func (c *cluster) listMembers(ctx context.Context) (membership, error) {
	const operation = "listing the cluster's members"
	rows, err := getJSON[[]struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Online number `json:"online"`
	}](ctx, c.api, operation, "/cluster/status")
	if err != nil {
		return nil, err
	}
	members := membership{}
	for _, row := range rows {
		if row.Type == "node" {
			members[row.Name] = row.Online == 1
		}
	}
	if len(members) == 0 {
		return nil, newBadResponseError(operation)
	}
	return members, nil
}

// listMembersWithQuorum lists the members, after checking that the entry node has quorum.
func (c *cluster) listMembersWithQuorum(ctx context.Context) (membership, error) {
	if err := c.checkQuorum(ctx); err != nil {
		return nil, err
	}
	return c.listMembers(ctx)
}

// detectRemovedNode classifies the error of a request to a guest's node as permanent if the cluster has no such node.
func (c *cluster) detectRemovedNode(ctx context.Context, ref guestRef, err error) error {
	if !isHandlerError(err) || !isTransient(err) || ref.node == "" {
		return err
	}
	nodes, listErr := c.listNodes(ctx)
	if listErr != nil || len(nodes) == 0 || slices.ContainsFunc(nodes, func(n nodeRow) bool { return n.Name == ref.node }) {
		return err
	}
	return fmt.Errorf("%s cannot be read: %w", ref, errNodeRemoved)
}
