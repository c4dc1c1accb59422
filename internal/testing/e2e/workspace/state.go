//go:build unix

package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// StatePath is the local state file.
func (w *Workspace) StatePath() string { return filepath.Join(w.Dir, "terraform.tfstate") }

// DeleteState deletes the state and its backup.
func (w *Workspace) DeleteState() error {
	return errors.Join(os.RemoveAll(w.StatePath()), os.RemoveAll(w.StatePath()+".backup"))
}

// A Lease is a crabbox_fixed_lease or a crabbox_lease as state stores it.
type Lease struct {
	Tainted bool `json:"-"`

	ID            string            `json:"id"`
	LeaseID       string            `json:"lease_id"`
	Status        string            `json:"status"`
	ReleaseReason string            `json:"release_reason"`
	Ready         bool              `json:"ready"`
	NativeID      string            `json:"native_id"`
	Name          string            `json:"name"`
	IPAddress     string            `json:"ip_address"`
	ExpiresAt     string            `json:"expires_at"`
	Holder        string            `json:"holder"`
	Identity      map[string]string `json:"identity"`
	VMID          int               `json:"vmid"`
	Node          string            `json:"node"`
}

// ReadLeases reads the state file. Keys are such as "a", `a["x"]` and "a[0] (deposed)".
func (w *Workspace) ReadLeases() (map[string]Lease, error) {
	data, err := os.ReadFile(w.StatePath())
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var state struct {
		Resources []struct {
			Mode, Type, Name string
			Instances        []struct {
				Key             json.RawMessage `json:"index_key"`
				Status, Deposed string
				Attributes      Lease
			}
		}
	}
	if err := json.Unmarshal(data, &state); err != nil {
		return nil, err
	}
	leases := map[string]Lease{}
	for _, resource := range state.Resources {
		if resource.Mode != "managed" || resource.Type != "crabbox_fixed_lease" && resource.Type != "crabbox_lease" {
			continue
		}
		for _, instance := range resource.Instances {
			key := resource.Name
			if instance.Key != nil {
				key += fmt.Sprintf("[%s]", instance.Key)
			}
			if instance.Deposed != "" {
				key += " (deposed)"
			}
			instance.Attributes.Tainted = instance.Status == "tainted"
			leases[key] = instance.Attributes
		}
	}
	return leases, nil
}
