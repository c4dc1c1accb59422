package lease_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var (
	validRefs = map[string]lease.Site{
		"cbx_abcdef123456":                      {},
		" CBX_ABCDEF123456\r\n":                 {},
		"cbx_abcdef123456/":                     {},
		"Docker/cbx_abcdef123456":               {Kind: "docker"},
		"proxmox_vm/PVE-1.a/cbx_abcdef123456/ ": {Kind: "proxmox_vm", Location: "PVE-1.a"},
	}
	invalidRefs = map[string]string{
		"":                             "not a lease ID",
		"blue-prawn":                   "not a lease ID",
		"cbx_abcdef12345":              "not a lease ID",
		"cbx_abcdef1234567":            "not a lease ID",
		"cbx_abcdef12345g":             "not a lease ID",
		"docker/":                      "not a lease ID",
		"docker//cbx_abcdef123456":     "not an import ID",
		"docker/../cbx_abcdef123456":   "not an import ID",
		"docker/a\nb/cbx_abcdef123456": "not an import ID",
		"a/b/c/cbx_abcdef123456":       "not an import ID",
	}
)

func TestParseRef(t *testing.T) {
	for text, site := range validRefs {
		ref, err := lease.ParseRef(text)
		env.Must(t, err)
		assertEqual(t, text, ref, lease.Ref{ID: id, Site: site})
	}
	for text, expected := range invalidRefs {
		_, err := lease.ParseRef(text)
		requireErrorContains(t, err, expected)
	}
}

func addRefSeeds(f *testing.F) {
	for text := range validRefs {
		f.Add(text)
	}
	for text := range invalidRefs {
		f.Add(text)
	}
}

func assertOneShortLine(t *testing.T, err error) {
	if text := err.Error(); len(text) > 1000 || strings.ContainsAny(text, "\r\n\x1b") {
		t.Errorf("error = %q", text)
	}
}

func FuzzParseRef(f *testing.F) {
	addRefSeeds(f)
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := lease.ParseRef(text)
		if err != nil {
			assertOneShortLine(t, err)
			return
		}
		reparsed, err := lease.ParseRef(ref.String())
		env.Must(t, err)
		assertEqual(t, "round trip", reparsed, ref)
		// It is printed in an import command.
		assertEqual(t, ref.String()+" needs quoting", strings.ContainsAny(ref.String(), " \t\r\n'\"`$;&|<>()*?\\"), false)
	})
}

func FuzzParseID(f *testing.F) {
	addRefSeeds(f)
	f.Fuzz(func(t *testing.T, text string) {
		actual, err := lease.ParseID(text)
		if err != nil {
			assertOneShortLine(t, err)
			return
		}
		digits, err := hex.DecodeString(strings.TrimSpace(text)[4:])
		env.Must(t, err)
		assertEqual(t, "ID", string(actual), "cbx_"+hex.EncodeToString(digits))
		assertEqual(t, "bytes", len(digits), 6)
	})
}
