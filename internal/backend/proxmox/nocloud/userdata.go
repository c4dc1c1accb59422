package nocloud

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v2"
)

var (
	// formatHeader matches the first line of each format that cloud-init runs.
	formatHeader = regexp.MustCompile(`(?i)^(#!|#cloud-config|#cloud-boothook|#include|#part-handler|## *template: *jinja|content-type:|mime-version:)`)
	yamlHeader   = regexp.MustCompile(`(?i)^#cloud-config(\s|$)`)
	base64Text   = regexp.MustCompile(`^[A-Za-z0-9+/\n]{16,}=*\s*$`)
	lineNumber   = regexp.MustCompile(`line \d+`)
)

// NormalizeUserData removes the characters that an editor or a heredoc adds and that prevent a script from running:
// a byte order mark, whitespace before the header, and carriage returns.
func NormalizeUserData(text string) string {
	trimmed := strings.TrimLeft(text, "\ufeff \t\r\n")
	if trimmed != "" && !formatHeader.MatchString(trimmed) {
		return text
	}
	if header, _, _ := strings.Cut(trimmed, "\n"); strings.HasPrefix(header, "#") && strings.HasSuffix(header, "\r") {
		return strings.ReplaceAll(trimmed, "\r\n", "\n")
	}
	return trimmed
}

// CheckUserData rejects normalized user data that cloud-init would skip without reporting an error.
// Its error quotes none of the text.
func CheckUserData(text string) error {
	switch {
	case yamlHeader.MatchString(text):
		return CheckYAML(text)
	case formatHeader.MatchString(text):
		return nil
	case base64Text.MatchString(text):
		return errors.New("is base64: pass the text itself, which for cloudinit_config requires gzip = false and base64_encode = false")
	}
	return errors.New(`must start with a header such as "#cloud-config" or "#!/bin/sh", or else cloud-init ignores it. ` +
		"For a guest that does not run cloud-init, set wait_for_cloud_init = false")
}

// CheckYAML rejects text that is not a YAML mapping. Its error quotes none of the text.
func CheckYAML(text string) error {
	var mapping map[any]any
	if err := yaml.Unmarshal([]byte(text), &mapping); err != nil {
		if line := lineNumber.FindString(err.Error()); line != "" {
			return fmt.Errorf("is not a valid YAML mapping: see %s", line)
		}
		return errors.New("is not a valid YAML mapping")
	}
	return nil
}
