// Package schema checks request parameters against the schema that Proxmox VE
// publishes for its API, and formats each error as Proxmox does.
package schema

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Schema is the API's endpoints, keyed "METHOD /path", and the property
// strings that their parameters refer to.
type Schema struct {
	Endpoints map[string]struct {
		Parameters Object `json:"parameters"`
	} `json:"endpoints"`
	Formats map[string]map[string]Param `json:"formats"`
	PVE8    map[string]struct {
		Absent []string `json:"parameters_absent"`
	} `json:"pve8_differences"`
}

// An Object is a set of named parameters. The name "net[n]" matches net0,
// net1 and so on.
type Object struct {
	Properties map[string]Param `json:"properties"`
	Additional Flag             `json:"additionalProperties"`
}

// A Param describes one parameter, or one key of a property string.
type Param struct {
	Type       string      `json:"type"`
	Optional   Flag        `json:"optional"`
	Requires   string      `json:"requires"`
	Enum       []string    `json:"enum"`
	Pattern    *Pattern    `json:"pattern"`
	Minimum    json.Number `json:"minimum"`
	Maximum    json.Number `json:"maximum"`
	MinLength  json.Number `json:"minLength"`
	MaxLength  json.Number `json:"maxLength"`
	Format     string      `json:"format"`
	FormatRef  string      `json:"format_ref"`
	DefaultKey Flag        `json:"default_key"`
	Alias      string      `json:"alias"`
	KeyAlias   string      `json:"keyAlias"`
}

// A Flag is a boolean written as 0 or 1, quoted or not.
type Flag bool

// UnmarshalJSON implements json.Unmarshaler.
func (f *Flag) UnmarshalJSON(data []byte) error {
	set, err := strconv.ParseBool(strings.Trim(string(data), `"`))
	*f = Flag(set)
	return err
}

// A Pattern is a Perl regular expression that must match an entire value.
type Pattern struct{ re *regexp.Regexp }

var perlToGo = strings.NewReplacer("(?^:", "(?:", "(?>", "(?:", "{,", "{0,")

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	p.re, err = regexp.Compile("^(?:" + perlToGo.Replace(string(text)) + ")$")
	return err
}

// Load reads a schema file.
func Load(path string) (*Schema, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("load the Proxmox API schema: %w", err)
	}
	var s Schema
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("parse %s: %w", path, err)
	}
	if len(s.Endpoints) == 0 {
		return nil, fmt.Errorf("%s lists no endpoints", path)
	}
	return &s, nil
}

// Check returns an error message for each invalid parameter of a request to route, and
// whether the schema has that route at all.
func (s *Schema) Check(route string, params map[string]string, pve8 bool) (paramErrors map[string]string, known bool) {
	endpoint, known := s.Endpoints[route]
	if !known {
		return nil, false
	}
	paramErrors = endpoint.Parameters.Check(params, s.Formats)
	for name := range params {
		if pve8 && slices.Contains(s.PVE8[route].Absent, name) {
			paramErrors[name] = undefinedPropertyMessage
		}
	}
	return paramErrors, true
}
