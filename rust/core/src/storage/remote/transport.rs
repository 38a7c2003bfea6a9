//! Sits between `object_store` and the network, where the status and headers of a reply can be
//! seen.

use async_trait::async_trait;
use futures::StreamExt;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, RANGE};
use http::{Extensions, HeaderValue, StatusCode, Uri};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{Certificate, ClientOptions};

use super::fault::Fault;

/// An error's code comes early, and the rest of its page is not worth reading.
const ERROR_PAGE_BYTES: usize = 4096;

/// One file on a web server. Its URL is sent as it was signed, where a store would encode it anew.
#[derive(Clone)]
pub struct WebFile {
    pub uri: Uri,
    pub authorization: Option<HeaderValue>,
}

/// Marks our own requests. All others are a store's requests for credentials.
#[derive(Clone)]
struct ForData(Option<WebFile>);

pub fn for_data(web: Option<WebFile>) -> Extensions {
    let mut extensions = Extensions::new();
    extensions.insert(ForData(web));
    extensions
}

#[derive(Debug)]
pub struct Connector(Vec<Certificate>);

impl Connector {
    /// Trusts the authorities of a PEM file beside the system's.
    pub fn trusting(pem: Option<&[u8]>) -> object_store::Result<Self> {
        pem.map_or(Ok(Vec::new()), Certificate::from_pem_bundle).map(Self)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options =
            &self.0.iter().cloned().fold(options.clone(), ClientOptions::with_root_certificate);
        ReqwestConnector::default()
            .connect(options)
            .map(|client| HttpClient::new(Transport(client)))
    }
}

#[derive(Debug)]
struct Transport(HttpClient);

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Fault> {
        let wants_range = request.headers().contains_key(RANGE);
        let mut reply =
            self.0.execute(request).await.map_err(|error| Fault::of_transport(&error))?;
        if !reply.status().is_success() {
            let (head, body) = reply.into_parts();
            let (mut body, mut page) = (body.bytes_stream(), Vec::new());
            while page.len() < ERROR_PAGE_BYTES
                && let Some(Ok(bytes)) = body.next().await
            {
                page.extend_from_slice(&bytes);
            }
            return Err(Fault::of_reply(&head, &page));
        }
        if wants_range {
            let is_whole = reply.status() != StatusCode::PARTIAL_CONTENT;
            // `object_store` insists on a length, which a chunked reply lacks and a range needs
            // not.
            let len = reply.headers_mut().entry(CONTENT_LENGTH).or_insert(HeaderValue::from(1));
            if is_whole {
                return Err(if *len == "0" {
                    Fault::BeyondEnd
                } else {
                    Fault::Other(
                        "the server does not answer range requests. Check that the URL names a \
                         file, or download it and read the copy"
                            .into(),
                    )
                });
            }
        }
        Ok(reply)
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let outcome = match request.extensions_mut().remove() {
            Some(ForData(None)) => self.send(request).await,
            Some(ForData(Some(WebFile { uri, authorization }))) => {
                *request.uri_mut() = uri;
                request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
                self.send(request).await
            }
            None => self.send(request).await.map_err(|fault| Fault::Login(Box::new(fault))),
        };
        outcome.map_err(|fault| HttpError::new(HttpErrorKind::Unknown, fault))
    }
}
