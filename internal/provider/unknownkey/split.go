package unknownkey

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// HCL's parsers use up to 500 bytes of memory for a byte of text, and cannot stream. So this file
// splits a configuration file into sections, of which only those that the check requires are parsed.

// A splitter contains a file, and the sections that have been found in it.
type splitter struct {
	name     string
	text     []byte
	sections []*section
	// position is the start of the last section.
	position hcl.Pos
}

// splitFile returns a section for each top-level block and for each local value, or none if the
// file's delimiters do not match.
func splitFile(name string, text []byte) []*section {
	s := &splitter{name: name, text: text, position: hcl.InitialPos}
	if isJSON(name) {
		s.splitJSON()
	} else {
		s.splitNative()
	}
	return s.sections
}

// addSection appends a section with the text from start to end. prefix and suffix complete it to a file.
func (s *splitter) addSection(blockType, prefix string, start, end int, suffix string) {
	s.position.Line += bytes.Count(s.text[s.position.Byte:start], []byte("\n"))
	s.position.Byte = start
	added := &section{
		fileName: s.name, blockType: blockType, start: s.position,
		text: slices.Concat([]byte(prefix), s.text[start:end], []byte(suffix)),
	}
	added.start.Line -= strings.Count(prefix, "\n")
	s.sections = append(s.sections, added)
}

// splitJSON also splits each block type by its first label.
func (s *splitter) splitJSON() {
	if !json.Valid(s.text) {
		return
	}
	s.forEachMember(0, func(blockType string, start, valueStart, end int) {
		if s.text[valueStart] != '{' {
			s.addSection(blockType, "{", start, end, "}")
			return
		}
		s.forEachMember(valueStart, func(_ string, start, _, end int) {
			s.addSection(blockType, fmt.Sprintf("{%q: {", blockType), start, end, "}}")
		})
	})
}

// forEachMember visits the members of the valid JSON object at an offset, or of each object in an array.
func (s *splitter) forEachMember(offset int, visit func(key string, start, valueStart, end int)) {
	decoder := json.NewDecoder(bytes.NewReader(s.text[offset:]))
	for opening, _ := decoder.Token(); decoder.More(); {
		start := len(s.text) - len(bytes.TrimLeft(s.text[offset+int(decoder.InputOffset()):], ", \t\r\n"))
		var key string
		if opening == json.Delim('{') {
			token, _ := decoder.Token()
			key, _ = token.(string)
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return
		}
		if end := offset + int(decoder.InputOffset()); opening == json.Delim('{') {
			visit(key, start, end-len(value), end)
		} else if value[0] == '{' {
			s.forEachMember(start, visit)
		}
	}
}

var (
	identifierPattern = regexp.MustCompile(`^[\w-]*`)
	localsPattern     = regexp.MustCompile(`^locals\s*\{`)
)

func (s *splitter) splitNative() {
	blocks := scanner{text: s.text}
	for start, end := range blocks.listItems() {
		header := localsPattern.Find(s.text[start:end])
		if header == nil {
			s.addSection(string(identifierPattern.Find(s.text[start:end])), "", start, end, "\n")
			continue
		}
		values := scanner{text: s.text[:end], offset: start + len(header)}
		for start, end := range values.listItems() {
			s.addSection("locals", "locals {\n", start, end, "\n}\n")
		}
	}
	if blocks.unterminated || blocks.offset < len(s.text) {
		s.sections = nil
	}
}
