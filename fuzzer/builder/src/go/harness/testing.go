// This file has all that depends on private details of package testing. It is tried with Go 1.19 and 1.26.

package krakenharness

import (
	"fmt"
	"io"
	"reflect"
	"runtime"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// corpusEntry is the same type as that of package testing.
type corpusEntry = struct {
	Parent     string
	Path       string
	Data       []byte
	Values     []any
	Generation int
	IsSeed     bool
}

// dependencies is the interface through which package testing reaches Go's fuzzer, as Go 1.19 has it.
type dependencies interface {
	ImportPath() string
	MatchString(pattern, text string) (bool, error)
	SetPanicOnExit0(bool)
	StartCPUProfile(io.Writer) error
	StopCPUProfile()
	StartTestLog(io.Writer)
	StopTestLog() error
	WriteProfileTo(string, io.Writer, int) error
	CoordinateFuzzing(time.Duration, int64, time.Duration, int64, int, []corpusEntry, []reflect.Type, string, string) error
	RunFuzzWorker(func(corpusEntry) error) error
	ReadCorpus(string, []reflect.Type) ([]corpusEntry, error)
	CheckCorpus([]any, []reflect.Type) error
	ResetCoverage()
	SnapshotCoverage()
}

// original is Go's own implementation of that.
var original dependencies

// A worker takes the place of Go's fuzzer for one call of f.Fuzz.
type worker struct {
	dependencies
	mode reflect.Value
	work func()
}

// Later versions of the interface have these two as well. Nothing calls them here.
func (worker) ModulePath() string { return "" }
func (worker) InitRuntimeCoverage() (string, func(string, string) (string, error), func() float64) {
	return "", nil, nil
}

// CheckCorpus is called with each seed of f.Add.
func (worker) CheckCorpus(values []any, types []reflect.Type) error {
	test.added = append(test.added, values)
	return original.CheckCorpus(values, types)
}

// ReadCorpus is the last call before f.Fuzz looks at its mode. Only Go's coordinator is told the types, and only a
// worker can run an input, so the process is first the one and then the other.
func (w worker) ReadCorpus(_ string, types []reflect.Type) ([]corpusEntry, error) {
	const workerMode = 2
	test.types = types
	w.mode.SetUint(workerMode)
	return nil, nil
}

func (w worker) RunFuzzWorker(run func(corpusEntry) error) error {
	test.run = run
	w.work()
	return nil
}

// ResetCoverage is called by the goroutine that is about to run an input.
func (worker) ResetCoverage() {
	if test.thread != nil {
		*test.thread = int32(syscall.Gettid())
	}
}

func (worker) SnapshotCoverage() {}

func unknownVersion() error {
	return fmt.Errorf("package testing of %s differs from the versions that Kraken knows", runtime.Version())
}

// field returns the private field that has one of the names, of the struct at pointer.
func field(pointer reflect.Value, names ...string) reflect.Value {
	for _, name := range names {
		if found := pointer.Elem().FieldByName(name); found.IsValid() {
			return reflect.NewAt(found.Type(), unsafe.Pointer(found.UnsafeAddr())).Elem()
		}
	}
	check(unknownVersion())
	return reflect.Value{}
}

// adopt makes f.Fuzz call work, in the place of Go's fuzzer.
func adopt(f *testing.F, work func()) {
	test.f = f
	state := field(reflect.ValueOf(f), "fstate", "fuzzContext")
	used := field(state, "deps")
	original, _ = used.Interface().(dependencies)
	ours := reflect.ValueOf(worker{original, field(state, "mode"), work})
	if original == nil || !ours.Type().Implements(used.Type()) {
		check(unknownVersion())
	}
	used.Set(ours)
}

// sendLogTo has each call of t.Log, t.Error and their kin write to out at once, as under `go test -v`.
func sendLogTo(out io.Writer) {
	printer := field(reflect.ValueOf(test.f), "chatty")
	printer.Set(reflect.New(printer.Type().Elem()))
	field(printer, "w").Set(reflect.ValueOf(out))
}

// failMethod returns the code that every failure of a test goes through. It has a private type, and so can only be
// found by its name, among the code around it.
func failMethod() unsafe.Pointer {
	const reach, alignment = 1 << 18, 16
	known := reflect.ValueOf(testing.Short).UnsafePointer()
	for offset := -reach; offset < reach; offset += alignment {
		found := runtime.FuncForPC(uintptr(known) + uintptr(offset))
		if found != nil && found.Name() == "testing.(*common).Fail" {
			return unsafe.Add(known, int(found.Entry()-uintptr(known)))
		}
	}
	return nil
}
