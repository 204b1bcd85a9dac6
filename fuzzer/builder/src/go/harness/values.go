// This file turns any bytes into the test's arguments, and back. docs/go.md describes the layout. Work folders hold
// such bytes, so it must not change.

package krakenharness

import (
	"encoding/binary"
	"math"
	"reflect"
)

// Neither byte occurs in UTF-8. The separator ends a string, unless the escape comes before it.
const (
	escape    = 0xf6
	separator = 0xf7
)

// isString tells whether an argument of this type is a string or a []byte.
func isString(kind reflect.Type) bool {
	return kind.Kind() == reflect.String || kind.Kind() == reflect.Slice
}

// lastString is the index of the last such argument, which takes the rest of the input as it is.
func lastString() int {
	last := -1
	for index, kind := range test.types {
		if isString(kind) {
			last = index
		}
	}
	return last
}

// stringOf makes an argument that owns a copy of content.
func stringOf(kind reflect.Type, content []byte) any {
	if kind.Kind() == reflect.String {
		return string(content)
	}
	return append(make([]byte, 0, len(content)), content...)
}

func contentOf(value any) []byte {
	if text, isText := value.(string); isText {
		return []byte(text)
	}
	return value.([]byte)
}

// numberOf makes a number or a bool of its bits.
func numberOf(kind reflect.Type, bits uint64) any {
	switch kind.Kind() {
	case reflect.Bool:
		return bits&1 == 1
	case reflect.Float32:
		return math.Float32frombits(uint32(bits))
	case reflect.Float64:
		return math.Float64frombits(bits)
	}
	return reflect.ValueOf(bits).Convert(kind).Interface()
}

func bitsOf(value any) uint64 {
	switch number := value.(type) {
	case bool:
		if number {
			return 1
		}
		return 0
	case float32:
		return uint64(math.Float32bits(number))
	case float64:
		return math.Float64bits(number)
	}
	return reflect.ValueOf(value).Convert(reflect.TypeOf(uint64(0))).Uint()
}

// takeString splits input after its first separator, and removes the escapes from the first part.
func takeString(input []byte) (content, rest []byte) {
	for at := 0; at < len(input); at++ {
		if input[at] == separator {
			return content, input[at+1:]
		}
		if input[at] == escape && at+1 < len(input) && (input[at+1] == escape || input[at+1] == separator) {
			at++
		}
		content = append(content, input[at])
	}
	return content, nil
}

// decode gives an argument for which input is too short its zero value.
func decode(input []byte) []any {
	values := make([]any, len(test.types))
	for index, kind := range test.types {
		if !isString(kind) {
			var bits [8]byte
			input = input[copy(bits[:kind.Size()], input):]
			values[index] = numberOf(kind, binary.LittleEndian.Uint64(bits[:]))
		}
	}
	last := lastString()
	for index, kind := range test.types {
		if isString(kind) {
			content := input
			if index != last {
				content, input = takeString(input)
			}
			values[index] = stringOf(kind, content)
		}
	}
	return values
}

func encode(values []any) []byte {
	var numbers, strings []byte
	last := lastString()
	for index, kind := range test.types {
		switch {
		case !isString(kind):
			numbers = append(numbers, binary.LittleEndian.AppendUint64(nil, bitsOf(values[index]))[:kind.Size()]...)
		case index == last:
			strings = append(strings, contentOf(values[index])...)
		default:
			for _, next := range contentOf(values[index]) {
				if next == escape || next == separator {
					strings = append(strings, escape)
				}
				strings = append(strings, next)
			}
			strings = append(strings, separator)
		}
	}
	return append(numbers, strings...)
}
