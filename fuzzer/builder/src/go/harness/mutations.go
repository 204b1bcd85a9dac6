// This file changes one argument as a value. The engine's own mutations work on the bytes of all of them.

package krakenharness

import (
	"math"
	"reflect"
)

// A generator is SplitMix64. Package math/rand is instrumented, and slow to seed.
type generator uint64

func (g *generator) below(bound int) int {
	*g += 0x9e3779b97f4a7c15
	bits := (uint64(*g) ^ uint64(*g)>>30) * 0xbf58476d1ce4e5b9
	bits = (bits ^ bits>>27) * 0x94d049bb133111eb
	return int((bits ^ bits>>31) % uint64(bound))
}

func oneOf[T any](random *generator, choices ...T) T { return choices[random.below(len(choices))] }

// cross changes one of the values. It may take a part of the donor's.
func cross(values, donor []any, seed uint64) []any {
	random := (*generator)(&seed)
	index := random.below(len(values))
	kind, own := test.types[index], values[index]
	switch other := random.below(len(values)); {
	case test.types[other] == kind && random.below(4) == 0:
		values[index] = oneOf(random, donor, values)[other]
	case isString(kind):
		values[index] = stringOf(kind, spliced(random, contentOf(own), contentOf(donor[index])))
	case kind.Kind() == reflect.Bool:
		values[index] = !own.(bool)
	case reflect.ValueOf(own).CanFloat():
		values[index] = reflect.ValueOf(changedFloat(random, reflect.ValueOf(own).Float())).Convert(kind).Interface()
	default:
		values[index] = numberOf(kind, changedInteger(random, bitsOf(own), kind.Bits()))
	}
	return values
}

// spliced replaces a part of own, which may be empty, by a part of donor or by a printable character.
func spliced(random *generator, own, donor []byte) []byte {
	part := func(content []byte) (int, int) {
		start := random.below(len(content) + 1)
		return start, start + random.below(len(content)-start+1)
	}
	start, end := part(own)
	from, to := part(donor)
	middle := oneOf(random, donor[from:to], []byte{byte(' ' + random.below(95))})
	return append(append(own[:start:start], middle...), own[end:]...)
}

func changedFloat(random *generator, number float64) float64 {
	special := oneOf(random, 0, 1, 0.5, 0.1, math.NaN(), math.Inf(1), math.MaxFloat64, math.MaxFloat32,
		math.SmallestNonzeroFloat64, math.SmallestNonzeroFloat32, 1<<31, 1<<53, 1<<63)
	sign, scale := oneOf(random, 1.0, -1.0), math.Pow10(random.below(13)-6)
	return oneOf(random, sign*special, sign*float64(random.below(1000)), number+sign*scale*float64(1+random.below(9)),
		number*scale, -number, math.Round(number), math.Nextafter(number, sign*math.MaxFloat64))
}

func changedInteger(random *generator, number uint64, width int) uint64 {
	small, power := uint64(random.below(100)), uint64(1)<<random.below(width)
	top := uint64(1) << (width - 1)
	return oneOf(random, small, -small, number+small+1, number-small-1, -number, number*2, power, power-1, top, top-1)
}
