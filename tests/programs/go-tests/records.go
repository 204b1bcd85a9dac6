// Package records has planted bugs, for the tests of `kraken go`.
package records

import "log"

// Parse counts the fields of a record.
func Parse(record []byte) int {
	if len(record) > 3 && string(record[:3]) == "log" {
		log.Fatal("a planted exit") // exit
	}
	if len(record) == 1000 && record[0] == 'n' {
		return int(record[1000]) // index
	}
	if len(record) == 4 && string(record) == "spin" {
		for len(record) > 0 {
		}
	}
	if len(record) > 1<<30 {
		return -1 // never
	}
	return len(record) // usual
}

// Fuzz is a harness for go-fuzz.
func Fuzz(data []byte) int { return Parse(data) }
