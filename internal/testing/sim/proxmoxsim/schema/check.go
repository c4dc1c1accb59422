package schema

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const undefinedPropertyMessage = "property is not defined in schema and the schema does not allow additional properties"

var typePatterns = map[string]*regexp.Regexp{
	"boolean": regexp.MustCompile(`^[01]$`),
	"integer": regexp.MustCompile(`^[+-]?\d+$`),
	"number":  regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`),
}

// Check returns an error message for each invalid value. formats resolves FormatRef.
func (o Object) Check(values map[string]string, formats map[string]map[string]Param) map[string]string {
	paramErrors := map[string]string{}
	for name, p := range o.Properties {
		if _, sent := values[name]; !sent && !bool(p.Optional) && p.Alias == "" {
			paramErrors[name] = "property is missing and it is not optional"
		}
	}
	for name, value := range values {
		p, known := o.findParam(name)
		if !known {
			if !o.Additional {
				paramErrors[name] = undefinedPropertyMessage
			}
			continue
		}
		if _, sent := values[p.Requires]; p.Requires != "" && !sent {
			paramErrors[name] = fmt.Sprintf("missing property - '%s' requires this property", p.Requires)
		} else if message := p.checkValue(value, formats); message != "" {
			paramErrors[name] = message
		}
	}
	return paramErrors
}

func (o Object) findParam(name string) (Param, bool) {
	p, known := o.Properties[name]
	if prefix := strings.TrimRight(name, "0123456789"); !known && prefix != name {
		p, known = o.Properties[prefix+"[n]"]
	}
	return p, known
}

func (p Param) checkValue(value string, formats map[string]map[string]Param) string {
	if re, typed := typePatterns[p.Type]; typed && !re.MatchString(value) {
		return fmt.Sprintf("type check ('%s') failed - got '%s'", p.Type, value)
	}
	if p.Enum != nil && !slices.Contains(p.Enum, value) {
		return fmt.Sprintf("value '%s' does not have a value in the enumeration '%s'", value, strings.Join(p.Enum, ", "))
	}
	if p.Pattern != nil && !p.Pattern.re.MatchString(value) {
		return "value does not match the regex pattern"
	}
	detail := checkFormat(p.Format, value)
	if keys, found := formats[p.FormatRef]; found {
		detail = checkProperties(keys, value)
	}
	if detail != "" {
		return "invalid format - " + strings.TrimSuffix(detail, "\n") + "\n"
	}
	return p.checkBounds(value)
}

func (p Param) checkBounds(value string) string {
	length := int64(utf8.RuneCountInString(value))
	if limit, err := p.MaxLength.Int64(); err == nil && length > limit {
		return fmt.Sprintf("value may only be %d characters long", limit)
	}
	if limit, err := p.MinLength.Int64(); err == nil && length < limit {
		return fmt.Sprintf("value must be at least %d characters long", limit)
	}
	number, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return ""
	}
	if limit, err := p.Minimum.Float64(); err == nil && number < limit {
		return "value must have a minimum value of " + p.Minimum.String()
	}
	if limit, err := p.Maximum.Float64(); err == nil && number > limit {
		return "value must have a maximum value of " + p.Maximum.String()
	}
	return ""
}

// checkProperties checks a "key=value,..." string.
func checkProperties(keys map[string]Param, text string) string {
	values := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, keyed := strings.Cut(part, "=")
		if !keyed {
			if key, value = findDefaultKey(keys), part; key == "" {
				return "value without key, but schema does not define a default key"
			}
		}
		if key == "" || value == "" {
			return "missing key in comma-separated list property"
		}
		if p := keys[key]; p.Alias != "" {
			if p.KeyAlias != "" {
				values[p.KeyAlias] = key
			}
			key = p.Alias
		}
		if _, repeated := values[key]; repeated {
			return "duplicate key in comma-separated list property: " + key
		}
		values[key] = value
	}
	paramErrors := Object{Properties: keys}.Check(values, nil)
	if len(paramErrors) == 0 {
		return ""
	}
	firstKey := slices.Min(slices.Collect(maps.Keys(paramErrors)))
	return fmt.Sprintf("format error: %s: %s", firstKey, paramErrors[firstKey])
}

func findDefaultKey(keys map[string]Param) string {
	for name, p := range keys {
		if p.DefaultKey {
			return name
		}
	}
	return ""
}
