package unknownkey

import (
	"bytes"
	"iter"
	"regexp"
)

var heredocPattern = regexp.MustCompile(`^<<-?([\pL\pN\pM_-]+)\r?\n`)

// A scanner skips the brackets, strings, heredocs and comments of HCL's native syntax, and allocates nothing for them.
type scanner struct {
	text   []byte
	offset int
	// unterminated means that the text ended inside a bracket or a template.
	unterminated bool
}

// listItems yields the start and end of each attribute or block, up to an unmatched closing bracket.
func (s *scanner) listItems() iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for !s.isAtEnd() && !s.isAtClosingBracket() {
			if s.skipComment() || s.skipPrefix(" ") || s.skipPrefix("\t") || s.skipPrefix("\r") || s.skipPrefix("\n") {
				continue
			}
			start := s.offset
			for !s.isAtEnd() && !s.isAtClosingBracket() && !s.skipPrefix("\n") {
				s.skipElement()
			}
			if !yield(start, s.offset) {
				return
			}
		}
	}
}

func (s *scanner) isAtEnd() bool { return s.offset >= len(s.text) }

func (s *scanner) isAtClosingBracket() bool {
	next := s.text[s.offset]
	return next == ')' || next == ']' || next == '}'
}

// skipPrefix advances past prefix, if that is next.
func (s *scanner) skipPrefix(prefix string) bool {
	found := bytes.HasPrefix(s.text[s.offset:], []byte(prefix))
	if found {
		s.offset += len(prefix)
	}
	return found
}

// skipComment stops before the line break that ends a comment.
func (s *scanner) skipComment() bool {
	switch {
	case s.skipPrefix("#"), s.skipPrefix("//"):
		line, _, _ := bytes.Cut(s.text[s.offset:], []byte("\n"))
		s.offset += len(line)
	case s.skipPrefix("/*"):
		comment, _, _ := bytes.Cut(s.text[s.offset:], []byte("*/"))
		s.offset += len(comment)
		s.skipPrefix("*/")
	default:
		return false
	}
	return true
}

// skipElement skips one comment, bracket pair, template or other byte.
func (s *scanner) skipElement() {
	switch {
	case s.skipComment():
	case s.skipPrefix("("), s.skipPrefix("["), s.skipPrefix("{"):
		s.skipToClosingBracket()
	case s.skipPrefix(`"`):
		s.skipString()
	case s.text[s.offset] != '<' || !s.skipHeredoc():
		s.offset++
	}
}

func (s *scanner) skipToClosingBracket() {
	for ; !s.isAtEnd(); s.skipElement() {
		if s.isAtClosingBracket() {
			s.offset++
			return
		}
	}
	s.unterminated = true
}

func (s *scanner) skipString() {
	for !s.isAtEnd() {
		if s.skipPrefix(`"`) {
			return
		}
		if !s.skipPrefix(`\\`) && !s.skipPrefix(`\"`) {
			s.skipTemplateElement()
		}
	}
	s.unterminated = true
}

// skipHeredoc stops before the line break that follows the closing marker.
func (s *scanner) skipHeredoc() bool {
	opening := heredocPattern.FindSubmatch(s.text[s.offset:])
	if opening == nil {
		return false
	}
	for s.offset += len(opening[0]); !s.isAtEnd(); {
		if line, _, _ := bytes.Cut(s.text[s.offset:], []byte("\n")); bytes.Equal(bytes.TrimSpace(line), opening[1]) {
			s.offset += len(line)
			return true
		}
		for !s.isAtEnd() && !s.skipPrefix("\n") {
			s.skipTemplateElement()
		}
	}
	s.unterminated = true
	return true
}

func (s *scanner) skipTemplateElement() {
	switch {
	case s.skipPrefix("$${"), s.skipPrefix("%%{"):
	case s.skipPrefix("${"), s.skipPrefix("%{"):
		s.skipToClosingBracket()
	default:
		s.offset++
	}
}
