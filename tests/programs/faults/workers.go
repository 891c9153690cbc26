// Goroutines share a mutex and then idle on a channel, while one thread is in a blocking read.
package main

import (
	"os"
	"sync"
	"time"
)

func main() {
	os.Stdout.WriteString("READY\n")
	os.Stdin.Read(make([]byte, 1))
	var ledger sync.Mutex
	var done sync.WaitGroup
	for range 4 {
		done.Go(func() {
			for range 20 {
				ledger.Lock()
				time.Sleep(2 * time.Millisecond)
				ledger.Unlock()
			}
		})
	}
	done.Wait()
	go func() { <-make(chan int) }()
	os.Stdout.WriteString("DONE\n")
	os.Stdin.Read(make([]byte, 1))
}
