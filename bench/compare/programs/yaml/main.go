// This harness decodes its input as YAML.
package main

// #include <stdint.h>
import "C"

import (
	"unsafe"

	"gopkg.in/yaml.v3"
)

//export LLVMFuzzerTestOneInput
func LLVMFuzzerTestOneInput(data *C.char, size C.size_t) C.int {
	var value interface{}
	_ = yaml.Unmarshal(unsafe.Slice((*byte)(unsafe.Pointer(data)), size), &value)
	return 0
}

func main() {}
