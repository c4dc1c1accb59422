package unknownkey

import (
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// A matchRank ranks how a key differs from a valid name. Lower is more similar.
type matchRank int

const (
	sameWords matchRank = iota
	oneEdit
	wordSubset
	twoEditsOrPrefix
	noMatch
)

// findNearestName returns the name that is most similar to key, or "". A tie selects the first name.
func findNearestName(key string, names []string) string {
	bestName, bestRank := "", noMatch
	for _, name := range names {
		if rank := rankMatch(splitWords(key), splitWords(name)); rank < bestRank {
			bestName, bestRank = name, rank
		}
	}
	return bestName
}

func rankMatch(key, name []string) matchRank {
	joinedKey, joinedName := strings.Join(key, ""), strings.Join(name, "")
	editCount, minLength := levenshtein.Distance(joinedKey, joinedName, nil), min(len(joinedKey), len(joinedName))
	switch {
	case minLength == 0:
		return noMatch
	case editCount == 0, isSubset(key, name) && isSubset(name, key):
		return sameWords
	case editCount == 1:
		return oneEdit
	case isSubset(key, name), isSubset(name, key):
		return wordSubset
	case editCount == 2 && minLength >= 4, minLength >= 3 && joinedKey[:minLength] == joinedName[:minLength]:
		return twoEditsOrPrefix
	default:
		return noMatch
	}
}

func splitWords(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' || r == '-' || r == ' ' })
}

func isSubset(subset, superset []string) bool {
	return !slices.ContainsFunc(subset, func(word string) bool { return !slices.Contains(superset, word) })
}
