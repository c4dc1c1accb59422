package unknownkey

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
)

// A manifest is the list of installed modules that init writes.
type manifest struct {
	config Config
	// directoryByKey has keys such as "app.db" for a module call, and "" for the root module.
	directoryByKey map[string]string
	// callers caches the modules whose module blocks have been read.
	callers map[moduleSource]*module
}

// A moduleSource is a module's directory, as either the configuration or the test files use it.
type moduleSource struct {
	dir     string
	forTest bool
}

// A moduleCall is a module block, in the module that has it.
type moduleCall struct {
	caller *module
	blocks hcl.Blocks
}

func readManifest(config Config) manifest {
	var listed struct{ Modules []struct{ Key, Dir string } }
	name := filepath.Join(cmp.Or(config.DataDir, ".terraform"), "modules", "modules.json")
	_ = json.Unmarshal(config.readFile(name), &listed) // without it, only the root module is checked
	m := manifest{config: config, directoryByKey: map[string]string{}, callers: map[moduleSource]*module{}}
	for _, module := range listed.Modules {
		m.directoryByKey[module.Key] = filepath.Clean(module.Dir)
	}
	m.directoryByKey[""] = "."
	return m
}

// listSources returns each source once, however many modules share it.
func (m manifest) listSources() []moduleSource {
	sources := map[moduleSource]bool{}
	for key := range m.directoryByKey {
		sources[m.getSource(key)] = true
	}
	return slices.SortedFunc(maps.Keys(sources), func(a, b moduleSource) int { return cmp.Compare(a.dir, b.dir) })
}

// getSource identifies a module that a test file runs by its key, whose parent is not in the list.
func (m manifest) getSource(key string) moduleSource {
	for ancestor := key; ancestor != ""; ancestor, _ = splitKey(ancestor) {
		if _, listed := m.directoryByKey[ancestor]; !listed {
			return moduleSource{dir: m.directoryByKey[key], forTest: true}
		}
	}
	return moduleSource{dir: m.directoryByKey[key]}
}

func splitKey(key string) (parent, name string) {
	dot := strings.LastIndex(key, ".")
	return key[:max(dot, 0)], key[dot+1:]
}

// isUsed reports whether any module still calls a source. The manifest still lists a module after
// its block is removed.
func (m manifest) isUsed(source moduleSource) bool { return len(m.listCalls(source)) > 0 }

func (m manifest) listCalls(source moduleSource) (calls []moduleCall) {
	for key, dir := range m.directoryByKey {
		if dir == source.dir && m.getSource(key) == source {
			if call, ok := m.findCall(key); ok {
				calls = append(calls, call)
			}
		}
	}
	return calls
}

// findCall returns an empty call for the root module, and for one that a test file runs.
func (m manifest) findCall(key string) (call moduleCall, ok bool) {
	parent, name := splitKey(key)
	if _, listed := m.directoryByKey[parent]; key == "" || !listed {
		return call, true
	}
	source := m.getSource(parent)
	if m.callers[source] == nil {
		m.callers[source] = m.loadModule(source)
	}
	call = moduleCall{caller: m.callers[source], blocks: m.callers[source].findBlocks("module", name)}
	_, parentCalled := m.findCall(parent)
	return call, len(call.blocks) > 0 && parentCalled
}

func (m manifest) loadModule(source moduleSource) *module {
	return &module{
		sections: m.config.readSections(source.dir), declarations: map[declaration]hcl.Blocks{},
		listCalls: sync.OnceValue(func() []moduleCall { return m.listCalls(source) }),
	}
}
