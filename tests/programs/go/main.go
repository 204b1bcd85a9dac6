// This harness has planted bugs. A comment names each line that a test expects in a finding.
package main

// #include <stdint.h>
import "C"

import (
	"bytes"
	"encoding/binary"
	"os"
	"strings"
	"sync"
	"time"
	"unsafe"
)

type node struct {
	next  *node
	value int
}

var sink int

// No input may be charged for this time.
func init() {
	if os.Getenv("SLOW_START") != "" {
		time.Sleep(2 * time.Second)
	}
}

// The fuzzer must solve comparisons to reach these bugs.
func parse(data []byte) {
	if binary.LittleEndian.Uint32(data) == 0xdeadbeef {
		sink = int(data[len(data)+int(data[4])]) // index
	}
	if string(data[:8]) == "password" {
		panic("a planted panic") // explicit
	}
	if bytes.HasPrefix(data, []byte("nil-pointer")) {
		sink = new(node).next.value // nil
	}
}

func spin() {
	for sink >= 0 {
		sink ^= 1
	}
}

func wait() {
	var lock sync.Mutex
	lock.Lock()
	lock.Lock()
}

// Only seeds reach these bugs.
func obey(order string) {
	switch order {
	case "library":
		sink = len(strings.Repeat("a", -len(order))) // library
	case "goroutine":
		go func() { panic(order) }() // goroutine
		select {}
	case "long":
		panic(strings.Repeat("line\n", 300000)) // long
	case "again":
		defer func() { panic(recover()) }()
		panic(order) // again
	case "unlock":
		new(sync.Mutex).Unlock() // unlock
	case "spin":
		spin()
	case "wait":
		wait()
	}
}

//export LLVMFuzzerTestOneInput
func LLVMFuzzerTestOneInput(data *C.char, size C.size_t) C.int {
	input := unsafe.Slice((*byte)(unsafe.Pointer(data)), size)
	if string(input) == "direct" && os.Getenv("OBEY") != "" {
		var group sync.WaitGroup
		group.Add(1)
		group.Wait() // direct
	} else if os.Getenv("OBEY") != "" {
		obey(string(input))
	} else if len(input) >= 12 {
		parse(input)
	}
	return 0
}

func main() {}
