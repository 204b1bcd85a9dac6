// This file reads and writes the format of testdata/fuzz. Go's own parser does the reading.

package krakenharness

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
)

const (
	header        = "go test fuzz v1"
	byteOrderMark = "\ufeff"
)

func filesIn(folder string) []string {
	var paths []string
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if !entry.IsDir() {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}

// hasHeader calls no instrumented code. The engine would learn the header from its comparisons.
func hasHeader(input []byte) bool {
	start := func(text string) bool { return len(input) >= len(text) && string(input[:len(text)]) == text }
	return start(header) || start(byteOrderMark+header)
}

// parse reads the content of one such file.
func parse(content []byte) ([]any, error) {
	folder, err := os.MkdirTemp("", "")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	content = bytes.ReplaceAll(bytes.TrimPrefix(content, []byte(byteOrderMark)), []byte("\r\n"), []byte("\n"))
	path := filepath.Join(folder, "input")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return nil, err
	}
	entries, err := original.ReadCorpus(folder, test.types)
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), fmt.Sprintf("%q: ", path)))
	}
	return entries[0].Values, nil
}

// valuesOf gives the arguments for an input, which may also be such a file.
func valuesOf(input []byte) []any {
	if hasHeader(input) {
		if values, err := parse(input); err == nil {
			return values
		}
	}
	return decode(input)
}

// describe gives the lines of such a file, without its header.
func describe(values []any) string {
	var text strings.Builder
	for _, value := range values {
		switch number := value.(type) {
		case []byte:
			fmt.Fprintf(&text, "[]byte(%q)\n", value)
		case string:
			fmt.Fprintf(&text, "string(%q)\n", value)
		case float32:
			text.WriteString(describeFloat(value, 32, number != number))
		case float64:
			text.WriteString(describeFloat(value, 64, number != number))
		default:
			fmt.Fprintf(&text, "%T(%v)\n", value, value)
		}
	}
	return text.String()
}

// describeFloat gives a NaN by its bits, unless it is the usual one.
func describeFloat(value any, width int, isNaN bool) string {
	if bits := bitsOf(value); isNaN && bits != bitsOf(math.NaN()) {
		return fmt.Sprintf("math.Float%dfrombits(%#x)\n", width, bits)
	}
	return fmt.Sprintf("%T(%v)\n", value, value)
}

// writeSeeds fills folder with the inputs for the seeds of f.Add, of testdata/fuzz, and of the files in folder/given.
func writeSeeds(folder string) {
	seeds := test.added
	add := func(path, name string) {
		content, err := os.ReadFile(path)
		var values []any
		if err == nil {
			values, err = parse(content)
		}
		if err != nil {
			// languages/go_test.rs reads this line.
			fmt.Fprintf(os.Stderr, "\nkraken: skipped %s: %s\n", name, strings.ReplaceAll(err.Error(), "\n", " "))
			return
		}
		seeds = append(seeds, values)
	}
	for _, path := range filesIn(filepath.Join(test.folder, "testdata", "fuzz", test.name)) {
		add(path, path)
	}
	for _, path := range filesIn(filepath.Join(folder, "given")) {
		add(path, "a seed in the format of go test")
	}
	for index, values := range seeds {
		check(os.WriteFile(filepath.Join(folder, fmt.Sprint(index)), encode(values), 0o600))
	}
}
