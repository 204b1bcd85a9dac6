// This file reports a failed test and a call of os.Exit as Go reports a panic. languages/go.rs reads the reports.

package krakenharness

import (
	"encoding/binary"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"unsafe"
)

// abort prints a report, and ends the process.
func abort(opening, message, stack string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n\n%s", opening, message, stack)
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGABRT)
	syscall.Exit(2)
}

func runOrReport(input []byte) {
	if err := test.run(corpusEntry{Values: valuesOf(input)}); err != nil {
		reportAnyPanic(err.Error())
		reportFailure(input, err.Error())
	}
}

// reportAnyPanic looks for a panic in the output of a test. While Go fuzzes, it logs one as an error, with its stack.
func reportAnyPanic(output string) {
	found := regexp.MustCompile(`(?ms)^( *)testing\.go:\d+: panic: (.*?)\n *(goroutine \d+ \[.*)`).FindStringSubmatch(output)
	if found != nil {
		fmt.Fprintln(os.Stderr, strings.TrimSuffix(output, found[0]))
		lines := strings.NewReplacer("\n"+found[1]+"    ", "\n")
		abort("panic", strings.ReplaceAll(lines.Replace(found[2]), "\n", "\n\t"), lines.Replace(found[3]))
	}
}

// An entry is what one call of t.Log, t.Error or their kin has written.
type entry struct{ place, message string }

// entriesIn reads the output of a test. The later lines of a message are indented further than its first.
func entriesIn(output string) []entry {
	opening := regexp.MustCompile(`^( *)(\S[^:]*\.go:\d+): ?(.*)`)
	var entries []entry
	indent := ""
	for _, line := range strings.Split(output, "\n") {
		if len(entries) > 0 && strings.HasPrefix(line, indent+"    ") {
			entries[len(entries)-1].message += " " + line
		} else if found := opening.FindStringSubmatch(line); found != nil {
			indent = found[1]
			entries = append(entries, entry{found[2], found[3]})
		} else {
			indent = "\n"
		}
	}
	return entries
}

// A witness notes the first entry that fails the test, or else the last, with its stack.
type witness struct {
	entry
	stack     string
	hasFailed bool
}

func (w *witness) Write(text []byte) (int, error) {
	if entries := entriesIn(string(text)); len(entries) > 0 && !w.hasFailed {
		w.entry, w.stack = entries[0], string(debug.Stack())
		w.hasFailed = regexp.MustCompile(`\ntesting\.\(\*common\)\.(Error|Fatal)f?\(`).MatchString(w.stack)
	}
	return len(text), nil
}

// stackFromPlace leaves out the frames of package testing, and of the functions that have called t.Helper.
func (w *witness) stackFromPlace() string {
	lines := strings.SplitAfter(w.stack, "\n")
	for index := 2; index < len(lines); index += 2 {
		if strings.Contains(strings.Replace(lines[index], "\n", " ", 1), "/"+w.place+" ") {
			return lines[0] + strings.Join(lines[index-1:], "")
		}
	}
	return ""
}

// stackOfTest stands for a stack that is not known. It has only the test's function.
func stackOfTest() string {
	function := runtime.FuncForPC(reflect.ValueOf(test.function).Pointer())
	file, line := function.FileLine(function.Entry())
	return fmt.Sprintf("goroutine 1 [running]:\n%s(...)\n\t%s:%d\n", function.Name(), file, line)
}

// reportFailure runs the input once more to get a stack, since to take stacks all along would slow every input down.
func reportFailure(input []byte, output string) {
	fmt.Fprintln(os.Stderr, output)
	seen := new(witness)
	sendLogTo(seen)
	hasRecurred := test.run(corpusEntry{Values: valuesOf(input)}) != nil
	if hasRecurred && !seen.hasFailed {
		reportBareFailure(input, seen.message)
	}
	message, stack := "it gives no message", stackOfTest()
	for _, own := range entriesIn(output) {
		message = own.place + ": " + own.message
		if found := seen.stackFromPlace(); hasRecurred && own.place == seen.place && found != "" {
			message, stack = own.message, found
			break
		}
	}
	// The library testify begins each message with a stack of its own.
	message = regexp.MustCompile(`Error Trace:.*?\sError:`).ReplaceAllString(message, "")
	abort("test failed", strings.Join(strings.Fields(message), " "), stack)
}

// lastLogged is for reportBareFailure, which cannot jump to a closure.
var lastLogged string

// reportBareFailure runs the input up to its t.Fail or t.FailNow, which write nothing that could give their place.
func reportBareFailure(input []byte, logged string) {
	lastLogged = logged
	if fail := failMethod(); fail != nil {
		redirect(fail, func() {
			message := "t.Fail gives no message"
			if lastLogged != "" {
				message = "t.Fail, with the log: " + strings.Join(strings.Fields(lastLogged), " ")
			}
			own := regexp.MustCompile(`\A(.*\n)((runtime/debug|testing|\S*/krakenharness)\..*\n.*\n)+`)
			abort("test failed", message, own.ReplaceAllString(string(debug.Stack()), "$1"))
		})
		_ = test.run(corpusEntry{Values: valuesOf(input)})
	}
}

func exit(status int) {
	abort("os.Exit", fmt.Sprint("exit status ", status), string(debug.Stack()))
}

// reportExits gives an exit its stack.
func reportExits() {
	redirect(reflect.ValueOf(os.Exit).UnsafePointer(), exit)
}

// redirect puts a jump to function at the start of another, where Go has no hook. If the system forbids that, the
// failure is still a finding, and has no stack.
func redirect(from unsafe.Pointer, function any) {
	to := reflect.ValueOf(function).Pointer()
	distance := uint32(to - uintptr(from))
	jump := binary.LittleEndian.AppendUint32([]byte{0xe9}, distance-5)
	if runtime.GOARCH == "arm64" {
		jump = binary.LittleEndian.AppendUint32(nil, 0x14000000|distance>>2&0x3ffffff)
	}
	offset := int(uintptr(from) % uintptr(os.Getpagesize()))
	pages := unsafe.Slice((*byte)(unsafe.Add(from, -offset)), offset+len(jump))
	if syscall.Mprotect(pages, syscall.PROT_READ|syscall.PROT_WRITE|syscall.PROT_EXEC) == nil {
		copy(pages[offset:], jump)
		check(syscall.Mprotect(pages, syscall.PROT_READ|syscall.PROT_EXEC))
	}
}
