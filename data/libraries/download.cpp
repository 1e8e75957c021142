#include "data/libraries/download.h"

#if defined(CONMATCH_CURL) && defined(CONMATCH_MD5)

#include <curl/curl.h>
#include <md5.h>
#include <sha1.h>
#include <sha2.h>
#include <sys/file.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "kernels/error.h"
#include "kernels/interrupt.h"

namespace conmatch {
namespace {

constexpr long kPatience = 60;  // A transfer fails after this many seconds without a byte.
constexpr int kMaxTriesInVain = 3;
constexpr int64_t kLongest = int64_t{8} << 30;  // The limit in bytes is three times STL-10's size.

const char* name_of(Checksum::Kind kind) {
  return kind == Checksum::kMd5 ? "MD5" : kind == Checksum::kSha256 ? "SHA-256" : "Git hash";
}

std::string checksum_of(const Path& path, Checksum::Kind kind) {
  char digits[SHA256_DIGEST_STRING_LENGTH];
  if (kind == Checksum::kGitBlob) {
    const std::string blob = text("blob ", file_size(path), '\0', read_file(path));
    return SHA1Data(reinterpret_cast<const uint8_t*>(blob.data()), blob.size(), digits);
  }
  if ((kind == Checksum::kMd5 ? MD5File : SHA256File)(path.c_str(), digits) == nullptr)
    fail("cannot read ", path.string(), ": ", std::strerror(errno));
  return digits;
}

// An Easy is libcurl's handle, with the options that all our requests have.
class Easy {
 public:
  // libcurl keeps a bearer token from any other host, port or scheme that it is redirected to.
  Easy(const std::string& url, const std::string& token, char* cause) {
    require(curl_ != nullptr, "libcurl does not start");
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "conmatch/" CONMATCH_VERSION);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_ERRORBUFFER, cause);
    set(CURLOPT_CONNECTTIMEOUT, kPatience);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kPatience);
    // A wheel's libcurl knows only where the system that built it keeps its certificates.
    if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != 0)
      set(CURLOPT_CAINFO, file);
    if (token.empty()) return;
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }

  void set(CURLoption option, auto value) const { curl_easy_setopt(curl_.get(), option, value); }
  CURLcode perform(long& status) const {
    const CURLcode result = curl_easy_perform(curl_.get());
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return result;
  }

 private:
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

size_t keep_header(char* bytes, size_t, size_t count, void* response) {
  const std::string_view line(bytes, count);
  const size_t colon = line.find(':');
  if (colon == line.npos) return count;
  std::string name(line.substr(0, colon));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  std::string value(line.substr(colon + 1));
  value.erase(value.find_last_not_of(" \t\r\n") + 1);
  value.erase(0, value.find_first_not_of(" \t"));
  static_cast<HeadResponse*>(response)->headers[name] = value;
  return count;
}

// A Transfer is one request, for the bytes that the partial file `draft` still lacks.
struct Transfer {
  const Path& draft;
  FILE* file;
  const DownloadProgress& progress;
  int64_t start = static_cast<int64_t>(file_size(draft));
  char cause[CURL_ERROR_SIZE]{};
  long status = 0;              // This is the HTTP status of the answer, or 0 if none came.
  std::exception_ptr thrown{};  // No exception may pass through libcurl.

  static int report(void* self, curl_off_t total, curl_off_t done, curl_off_t, curl_off_t) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      InterruptCheck::run();
      if (done > 0) transfer.progress(transfer.start + done, total > 0 ? transfer.start + total : 0);
    } catch (...) {
      transfer.thrown = std::current_exception();
    }
    return transfer.thrown || total > kLongest || transfer.start + done > kLongest ? 1 : 0;
  }

  CURLcode run(const std::string& url, const std::string& token) {
    const Easy easy(url, token, cause);
    easy.set(CURLOPT_FAILONERROR, 1L);
    easy.set(CURLOPT_RESUME_FROM_LARGE, curl_off_t{start});
    easy.set(CURLOPT_WRITEDATA, file);
    easy.set(CURLOPT_NOPROGRESS, 0L);
    easy.set(CURLOPT_XFERINFOFUNCTION, report);
    easy.set(CURLOPT_XFERINFODATA, this);
    const CURLcode result = easy.perform(status);
    if (thrown) std::rethrow_exception(thrown);
    if (fflush(file) != 0 || ferror(file) != 0)
      fail("cannot write ", draft.string(), ": ", std::strerror(errno));
    require(result != CURLE_ABORTED_BY_CALLBACK, url, " is longer than ", kLongest >> 30, " GiB, the limit");
    return result;
  }
};

// Downloads the rest of `draft`. It gives up if the server refuses, or if a few tries in a row get no
// further.
void complete(const DownloadRequest& request, FILE* file, const DownloadProgress& progress) {
  const std::string& url = request.url;
  const Path& draft = request.draft;
  constexpr long kRangeNotSatisfiable = 416;
  uintmax_t furthest = file_size(draft);
  for (int in_vain = 0;; std::this_thread::sleep_for(in_vain * std::chrono::milliseconds(500))) {
    Transfer transfer{draft, file, progress};
    CURLcode result = transfer.run(url, request.token);
    // This server sends only whole files, or the draft is no shorter than its file.
    if (result == CURLE_RANGE_ERROR || transfer.status == kRangeNotSatisfiable) {
      resize_file(draft, 0);
      transfer.start = 0;
      result = transfer.run(url, request.token);
    }
    if (result == CURLE_OK) return;
    in_vain = file_size(draft) > furthest ? 0 : in_vain + 1;
    furthest = std::max(furthest, file_size(draft));
    const bool is_refused = transfer.status / 100 == 4 && transfer.status != 408 && transfer.status != 429;
    if (!is_refused && in_vain < kMaxTriesInVain) continue;
    fail("cannot download ", url, ": ", transfer.cause,
         is_empty(draft) ? "" : "; the same command continues it");
  }
}

}  // namespace

void download(const DownloadRequest& request, const DownloadProgress& progress) {
  const Path& path = request.path;
  const Path& draft = request.draft;
  const auto& [kind, digits] = request.checksum;
  if (exists(path)) {
    require(checksum_of(path, kind) == digits, path.string(), " does not have the ", name_of(kind), " ",
            digits, ": remove it to fetch it anew");
    return;
  }
  std::error_code ignored;  // If this fails, opening the file reports the cause.
  create_directories(path.parent_path(), ignored);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(draft.c_str(), "ab"), fclose);
  require(file != nullptr, "cannot write ", draft.string(), ": ", std::strerror(errno));
  const bool taken = flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!taken, "another process is fetching ", path.string());
  if (file_size(draft) > 0) {
    if (checksum_of(draft, kind) != digits) complete(request, file.get(), progress);
    if (checksum_of(draft, kind) == digits) return rename(draft, path);
    resize_file(draft, 0);  // What an earlier command left may have been damaged.
  }
  complete(request, file.get(), progress);
  if (const std::string found = checksum_of(draft, kind); found != digits) {
    remove(draft);
    fail(request.url, " arrived with the ", name_of(kind), " ", found, " instead of ", digits,
         ", and was discarded; the same command tries again");
  }
  rename(draft, path);
}

HeadResponse request_head(const std::string& url, const std::string& token) {
  constexpr long kSeconds = 20;
  char cause[CURL_ERROR_SIZE]{};
  HeadResponse response;
  const Easy easy(url, token, cause);
  easy.set(CURLOPT_NOBODY, 1L);
  easy.set(CURLOPT_TIMEOUT, kSeconds);
  easy.set(CURLOPT_HEADERFUNCTION, keep_header);
  easy.set(CURLOPT_HEADERDATA, &response);
  const CURLcode result = easy.perform(response.status);
  if (result == CURLE_OK) return response;
  return {0, *cause != 0 ? cause : curl_easy_strerror(result), {}};
}

}  // namespace conmatch

#else

#include "data/libraries/absent.h"

void conmatch::download(const DownloadRequest&, const DownloadProgress&) {
#ifdef CONMATCH_CURL
  fail_without("MD5", "verifying a download");
#else
  fail_without("CURL", "downloading");
#endif
}

conmatch::HeadResponse conmatch::request_head(const std::string&, const std::string&) {
  return {0, "this build lacks CONMATCH_CURL or CONMATCH_MD5", {}};
}

#endif

void conmatch::download(const std::string& url, const Path& path, const std::string& md5,
                        const DownloadProgress& progress) {
  download({url, path, path.string() + ".partial", {Checksum::kMd5, md5}}, progress);
}
