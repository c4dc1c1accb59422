package unknownkey

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func newObjectShape(names ...string) *Shape {
	shape := &Shape{Keys: map[string]*Shape{}}
	for _, name := range names {
		shape.Keys[name] = nil
	}
	return shape
}

func newTestSchema() Schema {
	docker := newObjectShape("image", "env")
	docker.Keys["ports"] = &Shape{Each: newObjectShape("container", "host_ip")}
	attributes := map[string]*Shape{"docker": docker, "labels": nil, "disks": {Each: newObjectShape("size")}}
	return Schema{
		Name:      "crabbox",
		Provider:  &Shape{Keys: map[string]*Shape{"docker": newObjectShape("host")}},
		Resources: map[string]*Shape{"crabbox_fixed_lease": {Keys: attributes}},
	}
}

type fileTree map[string]string

func (files fileTree) writeFiles(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			tb.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// formatLease returns a resource block whose attributes start at line 2.
func formatLease(name, attributes string) string {
	return fmt.Sprintf("resource \"crabbox_fixed_lease\" %q {\n%s\n}\n", name, attributes)
}

func formatJSONLease(docker string) string {
	return "{\"resource\": {\"crabbox_fixed_lease\": {\"j\": {\"//\": \"note\",\n\"docker\": " + docker + "}}}}"
}

func formatRequiredProviders(entry string) string {
	return "terraform {\nrequired_providers {\n" + entry + "\n}\n}\n"
}

func assertFindings(t *testing.T, config Config, expected ...string) {
	t.Helper()
	var actual []string
	for _, f := range Scan(config, newTestSchema()).Findings {
		actual = append(actual, fmt.Sprintf("%s:%d %s.%s", filepath.ToSlash(f.File), f.Line, f.Attribute, f.Key))
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("findings = %q, expected %q", actual, expected)
	}
}

// expressions maps each line of a lease to its unknown keys.
var expressions = map[string]string{
	`docker = { image = "x", ports = [{ container = 80, host_ip = "::1" }] }`: "",
	`docker = { ports = [{ container = 80 }, { ip = "::1" }] }`:               "docker.ports.ip",
	`docker = { env = { ANY = "x" }, imag = { inner = 1 } }`:                  "docker.imag",
	`labels = { any = "x" }`:                                                           "",
	`other = { any = "x" }`:                                                            "",
	`disks = { any = { siz = 1 } }`:                                                    "disks.siz",
	`disks = { for k in var.x : k => { siz = 1 } }`:                                    "disks.siz",
	`docker = { "image" : "x", "a" = 1, ("b") = 1, "//" = 1 }`:                         "docker.// docker.a docker.b",
	`docker = { (var.k) = { a = 1 }, (k) = 1, "x${var.k}" = 1, (null) = 1 }`:           "",
	`docker = (var.on == { c = 1 } ? { a = 1 } : var.b ? null : { b = 1 })`:            "docker.a docker.b",
	`docker = "${{ a = 1 }}"`:                                                          "docker.a",
	`docker = { ports = [for p in [{ n = 1 }] : { container = p.n, ip = 1 }] }`:        "docker.ports.ip",
	`docker = { for k, v in { a = 1 } : k => { b = v } }`:                              "",
	`docker = merge(var.x, { a = 1 }, [{ b = 1 }]...)`:                                 "docker.a docker.b",
	`docker = { ports = toset(core::concat(var.x, [merge(var.y, { ip = 1 })])) }`:      "docker.ports.ip",
	`docker = { ports = flatten([{ a = 1 }, [for x in var.x : [{ b = x }]], var.y]) }`: "docker.ports.a docker.ports.b",
	`docker = lookup({ small = { image = "x" } }, var.size)`:                           "",
	`docker = { small = { image = "x" } }[var.size]`:                                   "",
	`docker = { ports = values({ web = { container = 80 } }) }`:                        "",
	`docker = { ports = values({ web = { ip = 80 } }) }`:                               "docker.ports.ip",
	`docker = lookup({ small = { a = 1 } }, var.size, { b = 1 })`:                      "docker.a docker.b",
	`docker = { small = { a = 1 } }[var.size]`:                                         "docker.a",
	`docker = { x = { a = 1 }, y = { b = 1 } }.x`:                                      "docker.a",
	`docker = [{ a = 1 }, { b = 1 }][1]`:                                               "docker.b",
	`docker = one([{ a = 1 }])`:                                                        "docker.a",
	`docker = { ports = [for p in [{ port = { ip = 1 }, other = 1 }] : p.port] }`:      "docker.ports.ip",
	`docker = { ports = [for p in [{ ip = 1 }] : p if var.on] }`:                       "",
	`docker = { ports = [{ port = { ip = 1 } }][*].port }`:                             "docker.ports.ip",
	`docker = local.docker`:                                                            "",
}

func TestScan_ReportsUnknownKeysInExpressions(t *testing.T) {
	for line, keys := range expressions {
		t.Run(line, func(t *testing.T) {
			var expected []string
			for key := range strings.FieldsSeq(keys) {
				expected = append(expected, "main.tf:2 "+key)
			}
			assertFindings(t, Config{Dir: fileTree{"main.tf": formatLease("a", line)}.writeFiles(t)}, expected...)
		})
	}
}

const (
	invalidDocker = `docker = { invalid = 1 }`
	manifestJSON  = `{"Modules": [{"Key": "", "Dir": "."}, {"Key": "a", "Dir": "m"}, {"Key": "b", "Dir": "./m"},
		{"Key": "a.inner", "Dir": "m/inner"}, {"Key": "old", "Dir": "old"}, {"Key": "old.inner", "Dir": "old/inner"},
		{"Key": "missing", "Dir": "missing"}, {"Key": "test.main.setup", "Dir": "setup"}]}`
)

var (
	invalidLease, validLease = formatLease("a", invalidDocker), formatLease("a", `docker = { image = "x" }`)
	dualExtensionFiles       = fileTree{"a.tf": invalidLease, "a.tofu": validLease, "b.tofu": formatLease("b", invalidDocker), "c.tf.json": formatJSONLease(`{"invalid": 1}`),
		"c.tofu.json": formatJSONLease(`{"unknown": 1}`)}
)

var layouts = map[string]struct {
	files    fileTree
	config   Config
	expected []string
}{
	"CRLF and a BOM": {
		files:    fileTree{"a.tf": "\ufeff" + strings.ReplaceAll(invalidLease, "\n", "\r\n"), "b.tf.json": "\ufeff" + formatJSONLease(`{"invalid": 1}`)},
		expected: []string{"a.tf:2 docker.invalid", "b.tf.json:2 docker.invalid"},
	},
	"JSON with comments and a computed key": {
		files:    fileTree{"a.tf.json": formatJSONLease(`{"//": "x", "${var.k}": 1, "env": {"A": 1},` + "\n" + `"ports": [{"//": "x", "ip": 1}]}`)},
		expected: []string{"a.tf.json:3 docker.ports.ip"},
	},
	"an expression in a JSON string": {
		files:    fileTree{"a.tf.json": formatJSONLease(`"${merge(var.x,\n{ invalid = 1 })}"`)},
		expected: []string{"a.tf.json:2 docker.invalid"},
	},
	"files that the CLI ignores": {
		files: fileTree{".a.tf": invalidLease, "a.tf~": invalidLease, "#a.tf#": invalidLease, "a.tf.bak": invalidLease, "a.tfvars": invalidLease, "d.tf/a.tf": invalidLease, "sub/a.tf": invalidLease},
	},
	"Terraform ignores .tofu": {files: dualExtensionFiles, expected: []string{"a.tf:2 docker.invalid", "c.tf.json:2 docker.invalid"}},
	"OpenTofu prefers .tofu": {
		files: dualExtensionFiles, config: Config{OpenTofu: true},
		expected: []string{"b.tofu:2 docker.invalid", "c.tofu.json:2 docker.unknown"},
	},
	"an override replaces an attribute": {files: fileTree{"z.tf": invalidLease, "override.tf": validLease}},
	"an override preserves other attributes": {
		files:    fileTree{"z.tf": invalidLease, "a_override.tf": formatLease("a", `disks = [{ siz = 1 }]`)},
		expected: []string{"a_override.tf:2 disks.siz", "z.tf:2 docker.invalid"},
	},
	"a file with a syntax error": {
		files:    fileTree{"a.tf": formatLease("b", invalidDocker) + "{{", "b.tf": invalidLease, "c.tf.json": `{"resource": "crabbox`},
		expected: []string{"b.tf:2 docker.invalid"},
	},
	"other providers' blocks": {
		files: fileTree{"a.tf": "# crabbox\nresource \"other\" \"a\" {\n" + invalidDocker + "\n}\nprovider \"other\" {\n" + invalidDocker + "\n}"},
	},
	"provider aliases": {
		files:    fileTree{"a.tf": "provider \"crabbox\" {\n" + invalidDocker + "\n}\nprovider \"crabbox\" {\nalias = \"b\"\n" + invalidDocker + "\n}"},
		expected: []string{"a.tf:2 docker.invalid", "a.tf:6 docker.invalid"},
	},
	"another local name": {
		files: fileTree{
			"a.tf": "provider \"cb\" {\n" + invalidDocker + "\n}\n",
			"b.tf": "provider \"crabbox\" {\n" + invalidDocker + "\n}\n",
			"v.tf": formatRequiredProviders(`cb = { source = "example.com/a/Crabbox", configuration_aliases = [cb.x] }` + "\n" + `crabbox = { source = "a/b" }`),
		},
		expected: []string{"a.tf:2 docker.invalid"},
	},
	"each referenced module is scanned once": {
		files: fileTree{
			".terraform/modules/modules.json": manifestJSON, "a.tf": "module \"a\" {}\nmodule \"b\" {}", "m/a.tf": invalidLease + `module "inner" {}`,
			"m/inner/a.tf": invalidLease, "old/a.tf": invalidLease + `module "inner" {}`, "old/inner/a.tf": invalidLease, "setup/a.tf": invalidLease,
		},
		expected: []string{"m/a.tf:2 docker.invalid", "m/inner/a.tf:2 docker.invalid"},
	},
	"a local in another file, used twice": {
		files: fileTree{
			"a.tf": formatLease("a", `docker = merge(local.outer, { image = "x" })`) + formatLease("b", `docker = local.all.web`),
			"b.tf": "locals {\nouter = local.all[\"web\"]\nall = { web = { invalid = 1 }, other = { unrelated = 1 } }\n}",
		},
		expected: []string{"b.tf:3 docker.invalid"},
	},
	"a local in JSON, and its override": {
		files:    fileTree{"a.tf": formatLease("a", `docker = local.d`) + "locals { d = { invalid = 1 } }", "override.tf.json": `{"locals": {"d": {"unknown": 1}}}`},
		expected: []string{"override.tf.json:1 docker.unknown"},
	},
	"a cycle of locals": {files: fileTree{"a.tf": formatLease("a", `docker = local.a`) + "locals { a = merge(local.a.x, local.a.y) }"}},
	"each.value": {
		files:    fileTree{"a.tf": formatLease("a", "for_each = { x = { ttl = 1, spec = { invalid = 1 } } }\ndocker = each.value.spec")},
		expected: []string{"a.tf:2 docker.invalid"},
	},
	"an untyped variable's default and arguments": {
		files: fileTree{
			".terraform/modules/modules.json": manifestJSON, "a.tf": "module \"a\" {\nspec = local.s\n}\nlocals { s = { unknown = 1 } }",
			"m/a.tf": formatLease("a", `docker = var.spec`) + "variable \"spec\" {\ntype = any\ndefault = { invalid = 1 }\n}",
		},
		expected: []string{"a.tf:4 docker.unknown", "m/a.tf:6 docker.invalid"},
	},
	"a variable whose type selects the keys": {
		files: fileTree{
			".terraform/modules/modules.json": manifestJSON, "a.tf": `module "a" { spec = { image = "x", extra = 1 } }`,
			"m/a.tf": formatLease("a", `docker = var.spec`) + `variable "spec" { type = object({ image = optional(string, "x") }) }`,
		},
	},
	"another data directory": {
		files: fileTree{"data/modules/modules.json": manifestJSON, "a.tf": `module "b" {}`, "m/a.tf": invalidLease}, config: Config{DataDir: "data"},
		expected: []string{"m/a.tf:2 docker.invalid"},
	},
	"a corrupt list of modules": {files: fileTree{".terraform/modules/modules.json": "{", "a.tf": invalidLease}, expected: []string{"a.tf:2 docker.invalid"}},
}

func TestScan_SupportsFileLayouts(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			layout.config.Dir = layout.files.writeFiles(t)
			assertFindings(t, layout.config, layout.expected...)
		})
	}
}

func TestScan_FollowsSymlinksAndSkipsOversizedFiles(t *testing.T) {
	dir := fileTree{"shared/a.tf": invalidLease, "oversized.tf": formatLease("b", invalidDocker) + strings.Repeat(" ", maxFileSize)}.writeFiles(t)
	for link, target := range map[string]string{"a.tf": "shared/a.tf", "dangling.tf": "none", "directory.tf": "shared"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	assertFindings(t, Config{Dir: dir}, "a.tf:2 docker.invalid")
}

func TestFindNearestName_SuggestsSimilarName(t *testing.T) {
	names := strings.Fields("container cpus env host host_ip network_allow_list network_block_all read_only template_id vlan vmid")
	for key, expected := range map[string]string{
		"ip": "host_ip", "readonly": "read_only", "block_all_network": "network_block_all", "vlan_id": "vlan", "hots": "host",
		"hostIP": "host_ip", "read-only": "read_only", "cpu": "cpus", "environment": "env", "vm_id": "vmid", "zebra": "", "": "", "_": "",
	} {
		if actual := findNearestName(key, names); actual != expected {
			t.Errorf("findNearestName(%q) = %q, expected %q", key, actual, expected)
		}
	}
}

func TestWarning_OmitsValues(t *testing.T) {
	dir := fileTree{"a.tf": formatLease("a", `docker = { "\u001b[2J\n`+strings.Repeat("k", 5000)+`" = "s3cret" }`)}.writeFiles(t)
	f := Scan(Config{Dir: dir}, newTestSchema()).Findings[0]
	text := f.Warning().Summary + f.Warning().Detail
	if strings.Contains(text, "s3cret") || strings.Contains(text, "\x1b") || len(text) > 1000 {
		t.Errorf("the report has a value, a control character or the untruncated key: %q", text)
	}
	for _, expected := range []string{"unknown_key", "a.tf:2", "crabbox_fixed_lease.a", "env, image, ports"} {
		if !strings.Contains(text, expected) {
			t.Errorf("%q does not contain %q", text, expected)
		}
	}
}

func FuzzScan_ReturnsValidFindings(f *testing.F) {
	for line := range expressions {
		f.Add(formatLease("a", line))
	}
	for _, layout := range layouts {
		for _, text := range layout.files {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, finding := range Scan(Config{Dir: fileTree{"a.tf": text, "b.tf.json": text}.writeFiles(t)}, newTestSchema()).Findings {
			message := finding.Warning().Summary + strings.ReplaceAll(finding.Warning().Detail, "\n\n", " ")
			unprintable := strings.ContainsFunc(message, func(r rune) bool { return !strconv.IsPrint(r) })
			isLineInRange := finding.Line >= 1 && finding.Line <= strings.Count(text, "\n")+1
			if unprintable || !isLineInRange || slices.Contains(finding.Allowed, finding.Key) {
				t.Errorf("invalid finding %+v: %q", finding, message)
			}
		}
	})
}

// BenchmarkScan reads 1,000 leases among 20,000 other resources.
func BenchmarkScan(b *testing.B) {
	files := fileTree{}
	for i := range 1000 {
		files[fmt.Sprintf("lease%d.tf", i)] = formatLease(fmt.Sprint("a", i), `docker = { image = "x", ports = [{ container = 80 }] }`)
		files[fmt.Sprintf("other%d.tf", i)] = strings.Repeat("resource \"other\" \"a\" {\n  tags = { a = 1 }\n}\n", 20)
	}
	config := Config{Dir: files.writeFiles(b)}
	for b.Loop() {
		Scan(config, newTestSchema())
	}
}
