// Takes locks in two orders, one thread after the other. Usage: orders MODE
// The modes that start with "safe" could never deadlock.
#include <condition_variable>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

static std::mutex accounts, journal, index_mutex, outer;
static std::recursive_mutex nested;
static std::shared_mutex table;
using Guard = std::lock_guard<std::mutex>;

__attribute__((noinline)) static void forward(std::mutex &a, std::mutex &b) { Guard first(a), second(b); }
__attribute__((noinline)) static void backward(std::mutex &a, std::mutex &b) { Guard first(b), second(a); }
static void in_turn(std::initializer_list<std::function<void()>> steps) {
    for (auto &step : steps) std::thread(step).join();
}

struct Pair {
    long padding[20];
    std::mutex a, b;
};

static const std::map<std::string, void (*)()> MODES = {
    {"two", [] { in_turn({[] { forward(accounts, journal); }, [] { backward(accounts, journal); }}); }},
    {"three", [] {
         in_turn({[] { forward(accounts, journal); }, [] { forward(journal, index_mutex); },
                  [] { backward(accounts, index_mutex); }});
     }},
    {"heap", [] {
         auto pair = std::make_unique<Pair>();
         in_turn({[&] { forward(pair->a, pair->b); }, [&] { backward(pair->a, pair->b); }});
     }},
    {"rwlock", [] {
         in_turn({[] { std::shared_lock read(table); Guard second(journal); },
                  [] { Guard first(journal); std::unique_lock write(table); }});
     }},
    {"held_by_try", [] {
         in_turn({[] { forward(accounts, journal); },
                  [] { std::unique_lock first(journal, std::try_to_lock); Guard second(accounts); }});
     }},
    {"safe_try", [] {
         in_turn({[] { forward(accounts, journal); },
                  [] { Guard first(journal); std::unique_lock second(accounts, std::try_to_lock); }});
     }},
    {"safe_failed_try", [] {
         in_turn({[] { forward(accounts, journal); }});
         Guard taken(journal);
         in_turn({[] { if (journal.try_lock()) std::abort(); Guard second(accounts); }});
     }},
    {"safe_recursion", [] { std::lock_guard first(nested); Guard second(journal); std::lock_guard again(nested); }},
    {"safe_outer", [] {
         in_turn({[] { Guard guard(outer); forward(accounts, journal); },
                  [] { Guard guard(outer); backward(accounts, journal); }});
     }},
    {"safe_readers", [] {
         in_turn({[] { std::shared_lock read(table); Guard second(journal); },
                  [] { Guard first(journal); std::shared_lock read(table); }});
     }},
    {"safe_reuse", [] {
         auto pair = std::make_unique<Pair>();
         auto address = reinterpret_cast<uintptr_t>(pair.get());
         forward(pair->a, pair->b);
         pair.reset();
         pair = std::make_unique<Pair>();
         if (reinterpret_cast<uintptr_t>(pair.get()) != address) std::abort();
         backward(pair->a, pair->b);
     }},
};

int main(int, char **argv) {
    MODES.at(argv[1])();
    // The tracer reads names from a live process.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
}
