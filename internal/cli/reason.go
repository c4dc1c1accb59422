package cli

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// maxReasonLength is in characters.
const maxReasonLength = 1000

// setReason stores --reason as one line of valid UTF-8, which PostgreSQL requires.
func (s *session) setReason(text string) error {
	s.reason = strings.TrimSpace(diagnostic.SanitizeText(text))
	if length := utf8.RuneCountInString(s.reason); length > maxReasonLength {
		return fmt.Errorf("has %d characters; the limit is %d", length, maxReasonLength)
	}
	return nil
}
