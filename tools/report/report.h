// `conmatch report` gathers runs as JSON into a page that draws them. The page lies in tools/report/page.
#pragma once

#include <vector>

#include "engine/files.h"

namespace conmatch {

struct ReportRequest {
  std::vector<Path> runs;
  Path out;
};

int report_command(const ReportRequest& request);

}  // namespace conmatch
