// Package krakenharness runs one fuzz test on Kraken's inputs.
//
// It is compiled into the program that `go test` makes, so TestMain and all of package testing work as usual. The
// test believes that it is in one of Go's own fuzzing workers, which gets its inputs from here.
package krakenharness

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"syscall"
	"testing"
	"unsafe"
)

// These two belong to the package that `go test` generates.
//
//go:linkname fuzzTests main.fuzzTargets
var fuzzTests []testing.InternalFuzzTarget

//go:linkname runTests main.main
func runTests()

// wrapperName is the name of the test that Kraken writes around a function which is not in a test file.
const wrapperName = "FuzzKraken"

// The kinds of request.
const (
	startTest = iota
	runInput
	crossInputs
)

// A span is memory that C owns.
type span struct {
	start *byte
	len   uintptr
}

func (s span) bytes() []byte { return unsafe.Slice(s.start, s.len) }

// A request mirrors `struct request` in entry.c.
type request struct {
	kind               uintptr
	first, second, out span
	seed               uintptr
	thread             *int32
}

// test is the one fuzz test of this process.
var test struct {
	name string
	// folder is that of its package.
	folder   string
	function func(*testing.F)
	f        *testing.F
	// types are those of its arguments.
	types []reflect.Type
	// added are the seeds of f.Add.
	added [][]any
	// run runs it on one input.
	run func(corpusEntry) error
	// thread gets the id of the thread that runs it, so that a hang can be sampled.
	thread *int32
}

// serve answers one request of entry.c.
//
//go:linkname serve kraken_go_serve
func serve(pointer unsafe.Pointer) {
	r := (*request)(pointer)
	switch r.kind {
	case startTest:
		test.thread = r.thread
		start(string(r.first.bytes()), string(r.second.bytes()))
	case runInput:
		handleInput(r.first.bytes())
	case crossInputs:
		child := encode(cross(decode(r.first.bytes()), decode(r.second.bytes()), uint64(r.seed)))
		r.out.len = uintptr(copy(r.out.bytes(), child))
	}
}

// The linker would drop a function that only C calls.
var kept func(unsafe.Pointer)

// With a small heap the collector would run every few inputs. These bytes are never touched, and take no memory.
var ballast []byte

// handleInput does what the process was started for.
var handleInput = runOrReport

func init() {
	kept = serve
	if folder := os.Getenv("KRAKEN_GO_CORPUS"); folder != "" && kept != nil {
		choose(os.Getenv("KRAKEN_GO_TEST"), func() { runFolder(folder) })
	}
}

// start returns once the test called name, of the package in folder, has called f.Fuzz.
func start(name, folder string) {
	test.folder = folder
	// Each core has a worker of its own, and a wake-up on another core costs more than many a test.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	ballast = make([]byte, 16<<20)
	isReady := make(chan bool)
	os.Args = os.Args[:1]
	choose(name, func() {
		close(isReady)
		select {}
	})
	go runTests()
	<-isReady
	if path := os.Getenv("KRAKEN_GO_VALUE"); path != "" {
		handleInput = func(input []byte) { check(os.WriteFile(path, []byte(describe(valuesOf(input))), 0o600)) }
	} else if folder := os.Getenv("KRAKEN_GO_SEEDS"); folder != "" {
		writeSeeds(folder)
		handleInput = func([]byte) {}
	}
	reportExits()
}

// choose has the program run only the test called name, and call work once that is ready for inputs.
func choose(name string, work func()) {
	test.name = name
	for index := range fuzzTests {
		chosen := &fuzzTests[index]
		if chosen.Name != name && chosen.Name != wrapperName {
			continue
		}
		test.function = chosen.Fn
		chosen.Fn = func(f *testing.F) {
			defer explainEarlyEnd(f)
			adopt(f, work)
			test.function(f)
		}
		os.Args = append(os.Args, "-test.run=^$", "-test.fuzz=^"+chosen.Name+"$", "-test.fuzzcachedir=unused")
		return
	}
	check(fmt.Errorf("the package has no fuzz test called %s", name))
}

func explainEarlyEnd(f *testing.F) {
	if test.run == nil && f.Skipped() {
		fmt.Fprintf(os.Stderr, "%s skips itself before it calls f.Fuzz\n", test.name)
	}
}

// runFolder runs the test on each file in folder, for Go's coverage tool.
func runFolder(folder string) {
	for _, path := range filesIn(folder) {
		input, err := os.ReadFile(path)
		check(err)
		check(test.run(corpusEntry{Values: valuesOf(input)}))
	}
}

// CallExport calls a harness that is exported to C, whatever types it gives its pointer and its length.
func CallExport(harness any, input []byte) {
	function := reflect.ValueOf(harness)
	pointer, length := reflect.New(function.Type().In(0)), reflect.New(function.Type().In(1))
	*(**byte)(pointer.UnsafePointer()) = &append(input, 0)[0]
	length.Elem().Set(reflect.ValueOf(len(input)).Convert(length.Type().Elem()))
	function.Call([]reflect.Value{pointer.Elem(), length.Elem()})
}

// check ends the process if Kraken's own work has failed.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "kraken:", err)
		syscall.Exit(2)
	}
}
