#pragma once

// Marks what a stand-in for a driver exports. Where it is only declared, this changes nothing.
#ifdef _WIN32
#define PAGER_SIM_EXPORT __declspec(dllexport)
#else
#define PAGER_SIM_EXPORT __attribute__((visibility("default")))
#endif
