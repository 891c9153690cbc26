// Functions that end in each way that a function can. Each is called 10 times.
#include <cstdio>
#include <mutex>
#include <poll.h>
#include <stdexcept>
#include <thread>
#include <unistd.h>

#define TIMED __attribute__((noipa))

static std::mutex shared_mutex;

namespace work {
TIMED int returns(int) { return usleep(5000) + 1; }
TIMED int ends_in_a_jump() { return usleep(30000); }
TIMED int recurses(int depth) { return depth ? 3 * recurses(depth - 1) % 7 : usleep(1000); }
TIMED int throws(int round) {
    if (round % 2) throw std::runtime_error("odd");
    return round;
}
TIMED int lets_it_pass(int round) { return throws(round) + 1; }
TIMED int waits_for_lock() {
    std::lock_guard<std::mutex> guard(shared_mutex);
    return 1;
}
}  // namespace work

extern "C" TIMED int first_name() { return usleep(100) + 1; }
extern "C" int first_name_alias() __attribute__((alias("first_name")));

int main() {
    int caught = 0;
    for (int round = 0; round < 10; round++) {
        work::returns(round), work::ends_in_a_jump(), work::recurses(2), first_name();
        try {
            work::lets_it_pass(round);
        } catch (const std::runtime_error &) {
            caught++;
        }
        shared_mutex.lock();
        std::thread waiter(work::waits_for_lock);
        usleep(20000);
        shared_mutex.unlock();
        waiter.join();
        // The tracer learns from the first round where a jump returns to. Polling keeps its trace growing.
        if (round == 0) std::puts("READY"), std::fflush(stdout);
        for (pollfd input{0, POLLIN}; poll(&input, 1, 20) == 0;) continue;
    }
    std::printf("caught %d\n", caught);
}
