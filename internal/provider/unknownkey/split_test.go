package unknownkey

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

func TestScan_ParsesOnlyRequiredSections(t *testing.T) {
	largeList := "[" + strings.Repeat("1,", 450_000) + "1]"
	for name, text := range map[string]string{
		"a.tf": "locals {\ndocker = { invalid = 1 }\ndense = " + largeList + "\n}\n" + formatLease("a", "docker = local.docker") +
			"resource \"other\" \"a\" { dense = " + largeList + " }",
		"a.tf.json": "{\"locals\": {\n\"docker\": {\"invalid\": 1},\n\"dense\": " + largeList + "},\n" + formatJSONLease(`"${local.docker}"`)[1:],
	} {
		config := Config{Dir: fileTree{name: text}.writeFiles(t)}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assertFindings(t, config, name+":2 docker.invalid")
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 30*uint64(len(text)) {
			t.Errorf("%s has %d bytes, and the scan allocated %d", name, len(text), allocated)
		}
	}
}

func TestScan_ReadsJSONArraysOfBlocks(t *testing.T) {
	resource := formatJSONLease(`{"invalid": 1}`)
	assertFindings(t, Config{Dir: fileTree{"a.tf.json": "[{},\n" + resource + "]"}.writeFiles(t)}, "a.tf.json:3 docker.invalid")
	inArray := strings.Replace(resource[:len(resource)-1], `"resource": `, `"resource": [`, 1) + "]}"
	assertFindings(t, Config{Dir: fileTree{"a.tf.json": inArray}.writeFiles(t)}, "a.tf.json:2 docker.invalid")
}

// listDeclarations returns each block and local value with its line.
func listDeclarations(body hcl.Body) (declarations []string) {
	parsed, _ := body.(*hclsyntax.Body)
	if parsed == nil {
		return []string{"a syntax error"}
	}
	for _, b := range parsed.Blocks {
		if b.Type != "locals" || len(b.Labels) > 0 {
			declarations = append(declarations, fmt.Sprint(b.Type, b.Labels, b.TypeRange.Start.Line, b.CloseBraceRange.Start.Line))
			continue
		}
		for name, attribute := range b.Body.Attributes {
			declarations = append(declarations, fmt.Sprint("local.", name, attribute.Range().Start.Line, attribute.Range().End.Line))
		}
	}
	return declarations
}

// FuzzSplitFile_MatchesHCLParser compares the sections with HCL's parse of the whole file.
func FuzzSplitFile_MatchesHCLParser(f *testing.F) {
	for _, value := range []string{
		`"}\"\\"`, `"${"}"}$${%%{"`, `"%{ if a }{%{ endif }"`, "[\n1, # ]\n/* ] */ 2, // }\n]", "(1 <\n2)", "1 /* \n } */",
		"<<EOT\n}\nlocals {\n\"\nEOT", "<<-A-1\n  ${<<B\nA-1\nB\n}A-1\n  $${\n  A-1", `"$$${"`, "<<E\r\n}\r\nE\r",
	} {
		f.Add("/* { */ locals /* } */ {\n  a = " + value + "\n\n  b = 1 # }\n}\n" + formatLease("a", "x = "+value) + "locals { c = {} }")
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, diags := hclsyntax.ParseConfig([]byte(text), "a.tf", hcl.InitialPos)
		var actual []string
		for _, s := range splitFile("a.tf", []byte(text)) {
			actual = append(actual, listDeclarations(s.parseBody())...)
		}
		if diags.HasErrors() {
			t.Skip(diags)
		}
		expected := listDeclarations(file.Body)
		slices.Sort(expected)
		if slices.Sort(actual); !slices.Equal(actual, expected) {
			t.Errorf("declarations = %q, expected %q", actual, expected)
		}
	})
}
