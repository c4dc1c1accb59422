package proxmox

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// minPasswordLength is Proxmox's limit for containers, and maxPasswordBytes is bcrypt's.
	minPasswordLength = 5
	maxPasswordBytes  = 72
)

// A writeOnlySecret and a waitSetting are decoded and never encoded, so they are not part of the intent.
type (
	writeOnlySecret string
	waitSetting     bool
)

// IsZero returns true, so that omitzero omits every value.
func (writeOnlySecret) IsZero() bool { return true }

// Format implements [fmt.Formatter].
func (s writeOnlySecret) Format(state fmt.State, verb rune) { lease.Secret(s).Format(state, verb) }

// IsZero returns true, so that omitzero omits every value.
func (*waitSetting) IsZero() bool { return true }

func (w *waitSetting) isDisabled() bool { return w != nil && !bool(*w) }

// normalizePassword removes trailing line breaks.
func (s *guestSpec) normalizePassword() error {
	text := strings.TrimRight(string(s.Password), "\r\n")
	if text != "" && (utf8.RuneCountInString(text) < minPasswordLength || len(text) > maxPasswordBytes || strings.ContainsFunc(text, unicode.IsControl)) {
		return lease.NewAttributeError("password_wo", "must have from %d characters to %d bytes, and no control character", minPasswordLength, maxPasswordBytes)
	}
	s.Password = writeOnlySecret(text)
	return nil
}

// SensitiveAttributes implements [lease.SensitiveSpec].
func (s *guestSpec) SensitiveAttributes() lease.Secrets {
	return lease.Secrets{"password_wo": string(s.Password)}
}

// SensitiveAttributes implements [lease.SensitiveSpec].
func (s *vmSpec) SensitiveAttributes() lease.Secrets {
	attributes := s.guestSpec.SensitiveAttributes()
	attributes[lease.FieldUserData], attributes["user_data_wo"] = string(s.UserData), string(s.WriteOnlyUserData)
	return attributes
}
