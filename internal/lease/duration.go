package lease

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// splitNumberPattern matches a space that cannot be dropped: "1 30m" is not 130 minutes.
	splitNumberPattern = regexp.MustCompile(`[0-9.] [0-9.]`)
	// leadingDaysPattern matches whole days, and the unsigned duration that may follow them.
	leadingDaysPattern = regexp.MustCompile(`^([0-9]{1,5})d([0-9].*)?$`)
)

// ParseDuration parses a positive duration such as "90m", "1h30m" or "7d".
func ParseDuration(text string) (time.Duration, error) { return parseDuration(text, time.Second) }

// ParseGracePeriod is [ParseDuration], but accepts zero.
func ParseGracePeriod(text string) (time.Duration, error) { return parseDuration(text, 0) }

func parseDuration(text string, minimum time.Duration) (time.Duration, error) {
	tokens := strings.Fields(strings.ToLower(text))
	compact := strings.Join(tokens, "")
	if parts := leadingDaysPattern.FindStringSubmatch(compact); parts != nil {
		days, _ := strconv.Atoi(parts[1]) // at most five digits
		compact = strconv.Itoa(24*days) + "h" + parts[2]
	}
	duration, err := time.ParseDuration(compact)
	switch {
	case err != nil, splitNumberPattern.MatchString(strings.Join(tokens, " ")):
		return 0, fmt.Errorf(`%.40q is not a duration: use whole days, hours, minutes and seconds, as in "7d" or "1h30m"`, text)
	case duration < minimum || duration > MaxTTL:
		return 0, fmt.Errorf("%.40q is out of range: use %s to %s", text, minimum, FormatDuration(MaxTTL))
	}
	return duration, nil
}

// FormatDuration omits zero units: "2h", not "2h0m0s". Fingerprints include the result, so it never uses days.
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
