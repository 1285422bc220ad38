// Builds from several goroutines, whose threads the runtime interrupts with signals.
package main

// int build_value(void);
import "C"

import (
	"fmt"
	"os"
	"os/exec"
)

func main() {
	values := make(chan C.int)
	for i := 0; i < 4; i++ {
		go func() { values <- C.build_value() }()
	}
	for i := 0; i < 4; i++ {
		fmt.Fprintln(os.Stderr, exec.Command("false").Run())
		fmt.Println("value", <-values)
	}
	os.Exit(3)
}
