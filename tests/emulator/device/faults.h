// Ends the process on a bug in device code, and says which kernel, block and thread had it.
#pragma once

namespace conmatch::emulator {

[[noreturn, gnu::format(printf, 1, 2)]] void die(const char* format, ...);

// Makes a stray access or an alignment trap explain itself before the previous signal handler gets it.
// Call it often: test frameworks replace the handlers around each test.
void watch_for_faults();

}  // namespace conmatch::emulator
