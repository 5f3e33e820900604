// Crashes in C code that Go called, or with an argument in one of two Go functions.
package main

// void crash_in_c(void);
import "C"
import (
	"os"
	"strings"
)

var nowhere *int

//go:noinline
func load() int { return *nowhere }

//go:noinline
func store() { *nowhere = len(strings.Repeat("-", -len(os.Args))) }

func main() {
	switch len(os.Args) {
	case 1:
		C.crash_in_c()
	case 2:
		os.Exit(load())
	default:
		store()
	}
}
