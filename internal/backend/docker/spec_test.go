package docker

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const digest = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

// buildSpecJSON returns a spec that contains an image and attributes.
func buildSpecJSON(attributes string) string {
	return `{"image":"docker.io/library/debian:latest"` + attributes + `}`
}

var equivalentForms = map[string]struct{ input, expected string }{
	"a short name":               {`{"image":" debian\n"}`, buildSpecJSON("")},
	"the legacy Docker Hub host": {`{"image":"index.docker.io/library/debian"}`, buildSpecJSON("")},
	"an image ID":                {`{"image":"` + digest[7:] + `"}`, `{"image":"` + digest + `"}`},
	"a pinned image":             {`{"image":"ghcr.io/a/b@` + digest + `"}`, `{"image":"ghcr.io/a/b@` + digest + `"}`},
	"explicit defaults":          {buildSpecJSON(`,"command":[],"env":{},"user":"","cpus":0,"network":"Bridge","ports":[],"mounts":[]`), buildSpecJSON("")},
	"no entrypoint":              {buildSpecJSON(`,"entrypoint":[]`), buildSpecJSON(`,"entrypoint":[]`)},
	"the CLI's form":             {buildSpecJSON(`,"entrypoint":[""]`), buildSpecJSON(`,"entrypoint":[]`)},
	"arguments":                  {buildSpecJSON(`,"command":["b"," a",""]`), buildSpecJSON(`,"command":["b"," a",""]`)},
	"a trailing slash":           {buildSpecJSON(`,"working_dir":"/srv//app/ "`), buildSpecJSON(`,"working_dir":"/srv/app"`)},
	"explicit option defaults": {
		buildSpecJSON(`,"labels":{},"platform":" ","healthcheck":{"test":[],"interval":"0s"},"network_aliases":[],"restart":"No","privileged":false,"cap_add":[]`),
		buildSpecJSON(""),
	},
	"a short image ID":  {`{"image":"0123456789ab"}`, `{"image":"docker.io/library/0123456789ab:latest"}`},
	"uname's platform":  {buildSpecJSON(`,"platform":"X86_64\n"`), buildSpecJSON(`,"platform":"linux/amd64"`)},
	"a default variant": {buildSpecJSON(`,"platform":"linux/aarch64/v8/"`), buildSpecJSON(`,"platform":"linux/arm64"`)},
	"a variant":         {buildSpecJSON(`,"platform":"linux/arm/7"`), buildSpecJSON(`,"platform":"linux/arm/v7"`)},
	"a health check": {
		buildSpecJSON(`,"healthcheck":{"test":["cmd-shell","Up "],"interval":"90S","timeout":" 0.5s"}`),
		buildSpecJSON(`,"healthcheck":{"test":["CMD-SHELL","Up "],"interval":"1m30s","timeout":"500ms"}`),
	},
	"options": {
		buildSpecJSON(`,"network":"n","hostname":"Web\n","network_aliases":["b ","a","b"],"restart":"On-Failure:0","cap_add":["sys_ptrace","CAP_NET_ADMIN","net_admin"]`),
		buildSpecJSON(`,"network":"n","hostname":"web","network_aliases":["a","b"],"restart":"on-failure","cap_add":["NET_ADMIN","SYS_PTRACE"]`),
	},
	"runtime defaults": {
		buildSpecJSON(`,"init":false,"extra_hosts":{},"stop_timeout":" ","stop_signal":"","pids_limit":0,"cap_drop":[],"read_only":false,
			"security_opts":[""],"runtime":"","devices":[],"shm_size_mb":0,"mounts":[{"type":"tmpfs","target":"/a","exec":false}]`),
		buildSpecJSON(`,"mounts":[{"type":"tmpfs","target":"/a"}]`),
	},
	"runtime options": {
		buildSpecJSON(`,"cap_drop":["all"],"extra_hosts":{"DB ":"[0::1]","h":"Host-Gateway"},"stop_timeout":"90","stop_signal":"rtmin+3",
			"security_opts":["no-new-privileges","no-new-privileges:true","label:disable","seccomp={ }\n"],"runtime":"runsc ","devices":["/dev/a/","/dev/b:wr"]`),
		buildSpecJSON(`,"cap_drop":["ALL"],"extra_hosts":{"db":"::1","h":"host-gateway"},"stop_timeout":"1m30s","stop_signal":"SIGRTMIN+3",` +
			`"security_opts":["label=disable","no-new-privileges=true","seccomp={}"],"runtime":"runsc","devices":["/dev/a:/dev/a:rwm","/dev/b:/dev/b:rw"]`),
	},
	"a zero stop_timeout": {buildSpecJSON(`,"stop_timeout":"0"`), buildSpecJSON(`,"stop_timeout":"0s"`)},
	"ports": {
		buildSpecJSON(`,"ports":[{"container":443,"host_ip":"[0:0::1]"},{"container":80,"protocol":"TCP","host":0},{"container":80},{"container":80,"protocol":"UDP"}]`),
		buildSpecJSON(`,"ports":[{"container":80},{"container":80,"protocol":"udp"},{"container":443,"host_ip":"::1"}]`),
	},
	"mounts": {
		buildSpecJSON(`,"mounts":[{"type":"Bind","source":"/srv/","target":"/b/"},{"type":"volume","target":"/a","read_only":false},{"type":"bind","source":"C:/src","target":"/c"}]`),
		buildSpecJSON(`,"mounts":[{"target":"/a"},{"type":"bind","source":"/srv","target":"/b"},{"type":"bind","source":"C:/src","target":"/c"}]`),
	},
}

func normalizeSpecJSON(object string) (string, error) {
	parsed, err := parseSpec(json.RawMessage(object))
	if err != nil {
		return "", err
	}
	spec, _ := parsed.(Spec)
	spec.Env = nil
	encoded, err := json.Marshal(spec)
	return string(encoded), err
}

func TestParseSpec_NormalizesEquivalentForms(t *testing.T) {
	t.Parallel()
	for name, c := range equivalentForms {
		if actual, err := normalizeSpecJSON(c.input); err != nil || actual != c.expected {
			t.Errorf("%s: returned %s, %v; expected %s", name, actual, err, c.expected)
		}
	}
}

func TestParseSpec_ErrorMentionsInvalidAttribute(t *testing.T) {
	t.Parallel()
	for input, expected := range map[string]string{
		`{}`:                                                                          "image is required",
		`{"image":"Debian"}`:                                                          "must be lowercase",
		`{"image":"a/../../containers"}`:                                              "image must be a reference",
		buildSpecJSON(`,"command":["a\u0000"]`):                                       "command must not",
		buildSpecJSON(`,"entrypoint":["a\u0000"]`):                                    "entrypoint must not",
		buildSpecJSON(`,"user":"a:b:c"`):                                              "user must be",
		buildSpecJSON(`,"working_dir":"app"`):                                         "working_dir must be an absolute",
		buildSpecJSON(`,"cpus":0.001`):                                                "cpus must be from 0.01",
		buildSpecJSON(`,"memory_mb":5`):                                               "memory_mb must be from 6",
		buildSpecJSON(`,"memory_mb":9007199254740992`):                                "memory_mb must be from 6",
		buildSpecJSON(`,"network":"../info"`):                                         "network must be",
		buildSpecJSON(`,"ports":[{"container":65536}]`):                               "container port 65536",
		buildSpecJSON(`,"ports":[{"container":1,"host":-1}]`):                         "host port -1",
		buildSpecJSON(`,"ports":[{"container":1,"protocol":"http"}]`):                 "use tcp, udp or sctp",
		buildSpecJSON(`,"ports":[{"container":1,"host_ip":"localhost"}]`):             "not an IP address",
		buildSpecJSON(`,"ports":[{"container":1,"host":9},{"container":2,"host":9}]`): "host port 9 twice",
		buildSpecJSON(`,"ports":[` + strings.Repeat(`{"container":1},`, maxPorts) + `{"container":1}]`): "the limit is 256",
		buildSpecJSON(`,"network":"host","ports":[{"container":1}]`):                                    "ports cannot be published",
		buildSpecJSON(`,"mounts":[{"target":"/"}]`):                                                     "other than /",
		buildSpecJSON(`,"mounts":[{"source":"/srv","target":"/a"}]`):                                    `set type = "bind"`,
		buildSpecJSON(`,"mounts":[{"type":"bind","source":"./src","target":"/a"}]`):                     "absolute path on the engine's host",
		buildSpecJSON(`,"mounts":[{"type":"tmpfs","source":"a","target":"/a"}]`):                        "accepts none",
		buildSpecJSON(`,"mounts":[{"type":"nfs","target":"/a"}]`):                                       "use volume, bind or tmpfs",
		buildSpecJSON(`,"mounts":[{"target":"/a"},{"type":"tmpfs","target":"/a/"}]`):                    `target "/a" twice`,

		buildSpecJSON(`,"labels":{" TF_Nonce":"x"}`):                       "reserved for the ownership marker",
		buildSpecJSON(`,"labels":{"":"x"}`):                                "labels has an empty key",
		buildSpecJSON(`,"platform":"windows/amd64"`):                       "platform must be",
		buildSpecJSON(`,"platform":"linux/amd64,linux/arm64"`):             "platform must be",
		buildSpecJSON(`,"platform":"linux"`):                               "platform must be",
		buildSpecJSON(`,"healthcheck":{"test":["curl","-f"]}`):             "needs a test of the form",
		buildSpecJSON(`,"healthcheck":{"test":["CMD-SHELL","curl","-f"]}`): "needs a test of the form",
		buildSpecJSON(`,"healthcheck":{"interval":"5"}`):                   `the interval "5"`,
		buildSpecJSON(`,"healthcheck":{"retries":-1}`):                     "-1 retries",
		buildSpecJSON(`,"hostname":"a b"`):                                 "hostname must be",
		buildSpecJSON(`,"network_aliases":["db"]`):                         "needs a network",
		buildSpecJSON(`,"network":"n","network_aliases":["a,b"]`):          `network_aliases has "a,b"`,
		buildSpecJSON(`,"restart":"always:3"`):                             "restart must be",
		buildSpecJSON(`,"cap_add":["NET_ADMIN,SYS_TIME"]`):                 "one capability",
	} {
		_, err := normalizeSpecJSON(input)
		if _, isAttributeError := errors.AsType[*lease.AttributeError](err); !isAttributeError || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.200s: returned %v, expected %q", input, err, expected)
		}
	}
}

func FuzzParseSpec_IsIdempotent(f *testing.F) {
	for _, c := range equivalentForms {
		f.Add(c.input)
	}
	f.Add(buildSpecJSON(`,"working_dir":"/a /"`))
	f.Fuzz(func(t *testing.T, object string) {
		firstPass, err := normalizeSpecJSON(object)
		if err != nil {
			return
		}
		if secondPass, err := normalizeSpecJSON(firstPass); err != nil || secondPass != firstPass {
			t.Errorf("%s became %s, %v", firstPass, secondPass, err)
		}
	})
}

func TestParseSpec_RefusesInvalidRuntimeOption(t *testing.T) {
	for attribute, values := range map[string][]string{
		"extra_hosts":   {`{"db":"example.com"}`, `{"a b":"::1"}`, `{"db":"::1","DB":"::2"}`, `{"db":""}`},
		"stop_timeout":  {`"-1"`, `"1.5s"`, `"2h"`, `"soon"`},
		"stop_signal":   {`"SIGNOPE"`, `"0"`, `"65"`, `"SIG"`},
		"pids_limit":    {`-1`, `5000000`},
		"shm_size_mb":   {`-1`, `9000000000000`},
		"cap_drop":      {`["A B"]`, `["CHOWN"],"cap_add":["chown"]`, `["ALL"],"privileged":true`},
		"security_opts": {`["seccomp=./profile.json"]`, `["no-new-privilege"]`, `["apparmor"]`, `["apparmor=a","apparmor=b"]`, `["no-new-privileges=maybe"]`},
		"runtime":       {`"/usr/bin/runsc"`},
		"devices":       {`["dev/fuse"]`, `["/dev/a:/dev/b:x"]`, `["nvidia.com/gpu=all"]`},
		"mounts":        {`[{"target":"/a","exec":true}]`},
	} {
		for _, value := range values {
			_, err := parseSpec(json.RawMessage(buildSpecJSON(`,"` + attribute + `":` + value)))
			if invalid, ok := errors.AsType[*lease.AttributeError](err); !ok || invalid.Attribute != attribute {
				t.Errorf("%s = %s: error = %v", attribute, value, err)
			}
		}
	}
}
