// Package spelling suggests the correct name for a misspelt one. It holds only values,
// and takes no locks.
package spelling

import "fmt"

// maxNameBytes bounds the work that one unknown name can cause.
const maxNameBytes = 80

// Suggest returns "; did you mean X?" for the known name that is closest to
// name, or nothing if none is close.
func Suggest(name string, known []string) string {
	if len(name) > maxNameBytes {
		return ""
	}
	best, limit := "", len(name)/3+1
	for _, candidate := range known {
		if gap := len(candidate) - len(name); gap > limit || -gap > limit {
			continue
		}
		// At equal distance, prefer a name of the same length: it suggests swapped letters.
		if d := editDistance(name, candidate); d < limit || d == limit && (best == "" || len(candidate) == len(name)) {
			best, limit = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %s?", best)
}

// IsTypo reports whether name is so close to meant that nothing else can have been meant.
func IsTypo(name, meant string) bool {
	return len(name) <= maxNameBytes && editDistance(name, meant) <= 2
}

// editDistance counts the bytes to insert, delete or replace.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
