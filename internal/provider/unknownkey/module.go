package unknownkey

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// A module is the files of one directory.
type module struct {
	sections  []*section
	listCalls func() []moduleCall
	// declarations caches findBlocks.
	declarations map[declaration]hcl.Blocks
}

type declaration struct{ blockType, name string }

// A block is a resource or a provider configuration, with its overrides applied.
type block struct {
	typeName   string
	shape      *Shape
	attributes hcl.Attributes
}

func (m *module) scanBlocks(schema Schema) (resources []block, findings []Finding) {
	blocks := map[string]block{}
	addBlock := func(name string, b *hcl.Block, shape *Shape) {
		if _, exists := blocks[name]; !exists {
			blocks[name] = block{typeName: b.Labels[0], shape: shape, attributes: hcl.Attributes{}}
		}
		// An attribute in an override file replaces the earlier one entirely. The CLI itself refuses an
		// unknown top-level attribute.
		names := slices.AppendSeq([]string{forEach}, maps.Keys(shape.Keys))
		maps.Copy(blocks[name].attributes, readAttributes(b.Body, names...))
	}
	for _, b := range findTopLevelBlocks(m.sections, schema.Name, "resource", "type", "name") {
		if shape, known := schema.Resources[b.Labels[0]]; known {
			addBlock(strings.Join(b.Labels, "."), b, shape)
		}
	}
	resources = slices.Collect(maps.Values(blocks))
	for localName, matches := range resolveLocalNames(m.sections, schema.Name) {
		if matches {
			for _, b := range m.findBlocks("provider", localName) {
				addBlock(formatProviderName(b), b, schema.Provider)
			}
		}
	}

	for name, b := range blocks {
		w := newWalker(func(f Finding) {
			f.Block = name
			findings = append(findings, f)
		}).enterBlock(m, b.attributes[forEach])
		for _, attribute := range b.attributes {
			w.walkExpression(attribute.Expr, b.shape.Keys[attribute.Name], attribute.Name)
		}
	}
	return resources, findings
}

// findBlocks returns the blocks that declare a name, overrides last: those with that label or, for
// "locals", those with that attribute.
func (m *module) findBlocks(blockType, name string) hcl.Blocks {
	key := declaration{blockType, name}
	if _, cached := m.declarations[key]; cached {
		return m.declarations[key]
	}
	if blockType == "locals" {
		m.declarations[key] = slices.DeleteFunc(findTopLevelBlocks(m.sections, name, blockType), func(b *hcl.Block) bool { return len(readAttributes(b.Body, name)) == 0 })
	} else {
		m.declarations[key] = slices.DeleteFunc(findTopLevelBlocks(m.sections, name, blockType, "name"), func(b *hcl.Block) bool { return b.Labels[0] != name })
	}
	return m.declarations[key]
}

// findAttribute returns the last definition of an attribute, or nil.
func findAttribute(blocks hcl.Blocks, name string) *hcl.Attribute {
	for _, b := range slices.Backward(blocks) {
		if attribute := readAttributes(b.Body, name)[name]; attribute != nil {
			return attribute
		}
	}
	return nil
}

func readAttributes(body hcl.Body, names ...string) hcl.Attributes {
	var schema hcl.BodySchema
	for _, name := range names {
		schema.Attributes = append(schema.Attributes, hcl.AttributeSchema{Name: name})
	}
	content, _, _ := body.PartialContent(&schema)
	return content.Attributes
}

func formatProviderName(b *hcl.Block) string {
	name := fmt.Sprintf("provider %q", b.Labels[0])
	if attribute := readAttributes(b.Body, "alias")["alias"]; attribute != nil {
		alias, _ := evaluateConstant(attribute.Expr)
		name += fmt.Sprintf(" with alias %q", alias)
	}
	return name
}

// resolveLocalNames reports, for each of a module's names for a provider, whether it refers to provider. The host
// and namespace of the source are ignored, because a private registry has its own.
func resolveLocalNames(sections []*section, provider string) map[string]bool {
	names := map[string]bool{provider: true}
	for _, settings := range findTopLevelBlocks(sections, "required_providers", "terraform") {
		for _, required := range listBlocks(settings.Body, "required_providers") {
			entries, _ := required.Body.JustAttributes()
			for local, entry := range entries {
				pairs, _ := hcl.ExprMap(entry.Expr)
				for _, pair := range pairs {
					if key, _ := evaluateConstant(pair.Key); key == "source" {
						source, _ := evaluateConstant(pair.Value)
						names[local] = strings.EqualFold(path.Base(source), provider)
					}
				}
			}
		}
	}
	return names
}
